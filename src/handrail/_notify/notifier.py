"""Follows a journal for one target, and sends it a message when calls have waited long enough.

Each target has its own position in the journal, which moves past a call's event only once the
message has been delivered. A message covers every call that began to wait at that event or later.
So a burst is one message, and so is all that a restart has to catch up on.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from handrail._core.errors import DefinitionError, import_extra
from handrail._journal import clock
from handrail._journal.database import JournalError
from handrail._journal.identity import slow_digest
from handrail._journal.journal import Journal, store_of
from handrail._journal.reader import Call, Reader
from handrail._journal.records import CallEvent, moment
from handrail._notify.messages import Message, message_for
from handrail._runtime.backoff import Backoff

_RETRIES = Backoff(first=1, longest=60, jitter=0.25)
_QUIET_SECONDS = 2  # A burst has ended once no call has joined it for this long.
_LONGEST_BURST = 60
_CATCH_UP_SECONDS = 5  # While it works through old events, it looks this often for new calls.
_IDLE_SECONDS = 60  # While no event comes, it looks this often whether it is to stop.
_REMEMBERED_SECONDS = 86_400


class _Stopped(Exception):
    """The notifier has been told to stop, and its current event is to be delivered again."""


class Target:
    """One Apprise URL. It may hold a password, so only its `label` is ever shown."""

    def __init__(self, url: str, number: int) -> None:
        apprise = import_extra("apprise", "notify")
        # Without its images, a message makes nobody's client fetch anything.
        asset = apprise.AppriseAsset(image_url_mask="", image_url_logo="", app_id="handrail")
        self._service: Any = apprise.Apprise.instantiate(url, asset=asset)
        if self._service is None:
            raise DefinitionError(
                f"target {number} is not an Apprise URL, such as slack://…, mailtos://… or, "
                "for a webhook, jsons://host/path"
            )
        self._apprise = apprise.Apprise(self._service, asset=asset)
        self.label = f"target {number} ({self._service.service_name})"
        self.name = f"notify {slow_digest('notify', url)}"

    def send(self, message: Message) -> bool:
        body = message.body(self._service.body_maxlen - len(message.title) - 2)
        return bool(self._apprise.notify(body, message.title, body_format="text"))


def inbox_address(url: str) -> str:
    """Return the URL that links start with."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in url:
        raise DefinitionError("the inbox's address is a URL, such as https://example.com/inbox")
    # The link of `handrail inbox` has a token, with which anyone who is told could decide.
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


class Notifier:
    """Tells one target of the calls that have waited for `after` seconds, until `stop` is set."""

    def __init__(
        self,
        journal: Journal,
        target: Target,
        inbox: str,
        after: float,
        report: Callable[[str], None],
        stop: Event,
    ) -> None:
        self._journal, self._reader = journal, Reader(store_of(journal))
        self._target, self._inbox, self._after = target, inbox, after
        self._report, self._stop = report, stop
        self._told: dict[tuple[str, datetime], float] = {}  # By a call's id and when it began.
        self._looked = -float("inf")

    def run(self) -> None:
        failures = 0
        while not self._stop.is_set():
            try:
                self._follow()
                failures = 0
            except _Stopped:
                return
            except JournalError as error:
                self._report(f"Nothing is sent to {self._target.label} while {error}.")
                self._stop.wait(_RETRIES.pause(failures))
                failures += 1

    def _follow(self) -> None:
        events: Any = self._journal.follow(self._target.name, timeout=_IDLE_SECONDS)
        with closing(events):
            for event in events:
                self._pause(0)
                is_news = _waits(event) and (event.call.id, event.time) not in self._told
                if is_news or time.monotonic() - self._looked > _CATCH_UP_SECONDS:
                    self._tell_from(event.time.timestamp())

    def _tell_from(self, start: float) -> None:
        """Return once the target has been told of each call that has waited since `start`."""
        failures, began = 0, time.monotonic()
        while untold := self._untold(start):
            now, times = clock.now(), [since for _, since in untold]
            due = max(min(times) + self._after, max(times) + min(self._after, _QUIET_SECONDS))
            patience = began + self._after + _LONGEST_BURST - time.monotonic()
            if (pause := min(due - now, patience)) > 0:
                self._pause(pause)
            elif self._target.send(message := message_for([c for c, _ in untold], self._inbox)):
                self._report(f"Told {self._target.label}: {message.title}.")
                self._told = {
                    k: t for k, t in self._told.items() if t > start - _REMEMBERED_SECONDS
                }
                self._told |= {(call.row.id, moment(since)): since for call, since in untold}
                break
            else:
                self._report(f"Could not reach {self._target.label}, and will try again.")
                self._pause(_RETRIES.pause(failures))
                failures += 1
        self._looked = time.monotonic()

    def _untold(self, start: float) -> list[tuple[Call, float]]:
        found = self._reader.waiting_since(start - 1e-6)  # An event's time has been rounded.
        return [
            (call, since) for call, since in found if (call.row.id, moment(since)) not in self._told
        ]

    def _pause(self, seconds: float) -> None:
        if self._stop.wait(seconds):
            raise _Stopped


def _waits(event: CallEvent) -> bool:
    """Return whether the event may have left its call to a person, who has yet to act."""
    if event.state == "pending":
        return event.call.state == "pending"
    return event.state in ("unknown", "failed") and event.call.executed == "unknown"
