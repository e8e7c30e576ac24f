// Leads a plain link, such as a notification's, to the path for which this browser has a cookie.
"use strict";

{
  const signedInAt = document.currentScript.dataset.home;
  const home = localStorage.getItem("home");
  if (signedInAt) {
    localStorage.setItem("home", signedInAt);
  } else if (home && !location.pathname.startsWith(home)) {
    const page = location.pathname.replace(/^\/(~[^/]*\/?)?/, "");
    location.replace(home + page + location.search + location.hash);
  }
}
