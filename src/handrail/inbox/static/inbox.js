// Improves pages that work without it: it keeps them current, keeps drafts, and adds keys.
"use strict";

const REFRESH_MILLISECONDS = 4000;
const PREVIEW_MILLISECONDS = 300;
const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function showLocalTimes(root) {
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = format.format(new Date(time.dateTime));
  }
}

// Keeping the page current

function isInUse(element) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(element, true);
  return isSelected || element.contains(document.activeElement);
}

// Rows keep their elements, and so their focus. While someone is in the list, a row that has gone
// only fades, so that no other row moves under their pointer.
function updateRows(list, fresh) {
  const isBusy = isInUse(list) || matchMedia("(hover: hover)").matches && list.matches(":hover");
  const freshRows = new Map([...fresh.children].map((row) => [row.id, row]));
  for (const row of [...list.children]) {
    const freshRow = freshRows.get(row.id);
    freshRows.delete(row.id);
    row.classList.toggle("gone", !freshRow);
    if (freshRow && !isInUse(row) && row.innerHTML !== freshRow.innerHTML) {
      row.replaceChildren(...freshRow.childNodes);
    } else if (!freshRow && (!isBusy || row.id === "empty")) {
      row.remove();
    }
  }
  list.append(...freshRows.values());
  const added = [...freshRows.keys()].filter((id) => id !== "empty").length;
  if (added) byId("announcer").textContent = `${added} more in the list`;
}

function update(page) {
  document.title = page.title;
  for (const element of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(element.id);
    if (!fresh) continue;
    if (element.dataset.live === "rows") {
      updateRows(element, fresh);
    } else if (!isInUse(element) && element.innerHTML !== fresh.innerHTML) {
      const chosen = element.value;
      element.replaceChildren(...fresh.childNodes);
      if (element.options && [...element.options].some((o) => o.value === chosen)) {
        element.value = chosen;
      }
    }
  }
  const notice = byId("changed");
  const fresh = page.getElementById("changed");
  if (notice && fresh && notice.dataset.seen !== fresh.dataset.seen) {
    notice.dataset.seen = fresh.dataset.seen;
    notice.hidden = false;
    notice.replaceChildren(...fresh.childNodes);
  }
}

async function keepCurrent() {
  // The history can be slow to search, so its page takes only the counts, from the queue's.
  const isHistory = byId("rows") && !byId("rows").dataset.live;
  const url = new URL(isHistory ? document.querySelector(".bar nav a").href : location.href);
  url.searchParams.set("live", "1");
  try {
    const response = await fetch(url, { redirect: "error" });
    if (!response.ok) throw new Error(response.statusText);
    const page = parse(await response.text());
    if (isHistory) page.querySelector("main").remove();
    if (isHistory) page.title = page.title.replace("Queue", "History");
    update(page);
    byId("offline").hidden = true;
  } catch {
    byId("offline").hidden = false;
  }
  setTimeout(keepCurrent, REFRESH_MILLISECONDS);
}

// Forms

// What was typed outlasts a reload or a look at another page, for as long as the tab is open.
function keepDraft(form) {
  const fields = form.querySelectorAll("#reason, #result, [name^='value.'], [name^='clear.']");
  const keyOf = (field) => `handrail ${form.dataset.draft} ${field.name}`;
  const propertyOf = (field) => (field.type === "checkbox" ? "checked" : "value");
  for (const field of fields) {
    const draft = sessionStorage.getItem(keyOf(field));
    if (draft !== null) {
      field[propertyOf(field)] = JSON.parse(draft);
      field.closest("details")?.setAttribute("open", "");
      field.dispatchEvent(new Event("input", { bubbles: true }));
    }
    field.addEventListener("input", () => {
      sessionStorage.setItem(keyOf(field), JSON.stringify(field[propertyOf(field)]));
    });
  }
}

function forgetDraft(id) {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(`handrail ${id} `)) sessionStorage.removeItem(key);
  }
}

function bodyOf(form) {
  return new URLSearchParams(new FormData(form));
}

function isTooLarge(form) {
  return bodyOf(form).toString().length > Number(form.dataset.maxBytes);
}

function sendOnce(form) {
  form.addEventListener("submit", (event) => {
    if (isTooLarge(form)) {
      event.preventDefault();
      alert("This is too much text to send. Shorten it, and try again.");
    } else if (form.ariaBusy) {
      event.preventDefault();
    } else {
      form.ariaBusy = "true";
      setTimeout(() => (form.ariaBusy = null), REFRESH_MILLISECONDS);
    }
  });
}

// The server works out the changes, so that they are exactly those that it would approve.
function previewChanges(form) {
  let timer;
  let latest = 0;
  async function preview() {
    const number = ++latest;
    const options = { method: "POST", body: bodyOf(form), redirect: "error" };
    const response = await fetch(form.getAttribute("action"), options).catch(() => null);
    const page = parse((await response?.text()) ?? "");
    if (number !== latest) return;
    const changes = page.getElementById("change-list")?.childNodes;
    byId("change-list").replaceChildren(...(changes ?? ["The changes cannot be shown just now."]));
  }
  function markEdited() {
    for (const field of form.querySelectorAll("[data-initial]")) {
      field.classList.toggle("edited", field.value !== field.dataset.initial);
    }
  }
  form.addEventListener("input", (event) => {
    if (event.target.id === "reason") return;
    markEdited();
    clearTimeout(timer);
    if (!isTooLarge(form)) timer = setTimeout(preview, PREVIEW_MILLISECONDS);
  });
  markEdited();
  // The button is no longer needed, but it must stay as the one that Enter presses.
  Object.assign(byId("preview"), { className: "unseen", tabIndex: -1, ariaHidden: "true" });
}

// Keys. None of them decides anything.

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, textarea, select")) return;
  const rows = [...document.querySelectorAll("a.row")];
  const at = rows.indexOf(document.activeElement);
  const target = { "/": byId("q"), j: rows[at + 1], k: rows[at - 1] }[event.key];
  if (target) {
    event.preventDefault();
    target.focus();
  }
}

showLocalTimes(document);
document.addEventListener("keydown", onKey);
if (byId("count-queue")) setTimeout(keepCurrent, REFRESH_MILLISECONDS);
forgetDraft(new URLSearchParams(location.search).get("decided"));
for (const form of document.querySelectorAll("form[data-draft]")) {
  sendOnce(form);
  if (byId("change-list")) previewChanges(form);
  keepDraft(form);
}
