"""The inspector's page and its data. Every route is a GET, and needs the token."""

import asyncio
import hmac
import secrets
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from importlib.resources import files
from math import inf
from time import monotonic
from typing import Any

from aiohttp import web

from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.capture.files import Entry, Unreadable
from payload_processor.capture.inspector.view import View, facts_of
from payload_processor.capture.library import Library
from payload_processor.capture.query import Query
from payload_processor.capture.reading import clients_reply
from payload_processor.server.settings import SettingsError

PAGE_ROWS = 100
_MAX_CHOICES = 1000
_SEARCH_SECONDS = 10
_ASSETS = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/app.js": ("app.js", "text/javascript"),
}
_SAFETY = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
ReadSpending = Callable[[str], Any]  # by month, or "" for this one


class Inspector:
    def __init__(self, library: Library, read_spending: ReadSpending | None) -> None:
        self.token = secrets.token_urlsafe(24)
        self._library = library
        self._read_spending = read_spending
        self._reader = ThreadPoolExecutor(1)  # a library takes one refresh at a time
        self._choices: dict[str, list[str]] | None = None

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> web.StreamResponse:
            try:
                if not hmac.compare_digest(
                    request.query.get("token", "").encode(errors="replace"), self.token.encode()
                ):
                    raise web.HTTPForbidden(text="Open the address that `payload-processor inspect` printed.")
                response: web.StreamResponse = await handler(request)
            except (Unreadable, SettingsError, ValueError) as error:
                response = web.Response(status=400, text=str(error))
            except web.HTTPException as error:
                response = web.Response(status=error.status, text=error.text)
            response.headers.update(_SAFETY)
            return response

        application = web.Application(middlewares=[guard])
        routes = {"/requests": self._requests, "/exchange": self._exchange, "/raw": self._raw}
        for path, handler in {**routes, "/spending": self._spending, **dict.fromkeys(_ASSETS, self._asset)}.items():
            application.router.add_get(path, handler)
        return application

    async def _asset(self, request: web.Request) -> web.Response:
        name, content_type = _ASSETS[request.path]
        text = (files(__package__) / "page" / name).read_text("utf-8")
        return web.Response(text=text.replace("{token}", self.token), content_type=content_type)

    async def _requests(self, request: web.Request) -> web.Response:
        given = request.query
        since, until = float(given.get("since") or -inf), float(given.get("until") or inf)
        words, skip = given.get("search", ""), max(0, int(given.get("skip") or 0))
        in_bodies = bool(given.get("bodies") and words.strip())
        client, model, outcome = (given.get(name, "") for name in ("client", "model", "outcome"))
        entries, choices = await asyncio.get_running_loop().run_in_executor(self._reader, self._refreshed)
        query = Query((), client, model, outcome, since, until, "" if in_bodies else words)
        found = (await asyncio.to_thread(query.select, entries))[::-1]
        notes = self._library.problems
        if in_bodies:
            found = await asyncio.to_thread(_search_bodies, found, words.strip(), notes)
        rows = [{**asdict(entry.summary), "ref": _reference(entry)} for entry in found[skip : skip + PAGE_ROWS]]
        counts = {"found": len(found), "total": len(entries), "pageRows": PAGE_ROWS}
        return _json({"rows": rows, **counts, **choices, "notes": notes})

    def _refreshed(self) -> tuple[list[Entry], dict[str, list[str]]]:
        if self._library.refresh() or self._choices is None:
            summaries = [entry.summary for entry in self._library.entries]
            seen = {"clients": {it.client or "" for it in summaries}, "models": {it.model for it in summaries}}
            self._choices = {name: sorted(filter(None, values))[:_MAX_CHOICES] for name, values in seen.items()}
        return self._library.entries, self._choices

    def _view(self, request: web.Request) -> View:
        reference = request.query.get("ref", "")
        offset = int(reference.rpartition(":")[2])
        for entry in self._library.entries:
            if entry.offset == offset and _reference(entry) == reference:
                return View(entry.load())
        raise web.HTTPNotFound(text="This capture is no longer there.")

    async def _exchange(self, request: web.Request) -> web.Response:
        def describe() -> dict[str, Any]:
            view = self._view(request)
            summary, (asked, answered) = view.captured.summary, view.conversation()
            listed: dict[str, list[Any]] = {"asked": asked, "answered": answered, "parts": view.parts}
            shown = {name: [asdict(item) for item in items] for name, items in listed.items()}
            return {"summary": asdict(summary), "facts": facts_of(summary), **shown}

        return _json(await asyncio.to_thread(describe))

    async def _raw(self, request: web.Request) -> web.Response:
        messages = (await asyncio.to_thread(self._view, request)).messages
        if not 0 <= (position := int(request.query.get("message", ""))) < len(messages):
            raise web.HTTPNotFound(text="This capture has no such message.")
        message = messages[position]
        if "headers" in request.query:
            return _json(message.pairs)
        headers = {"content-disposition": "attachment; filename=body"}
        return web.Response(body=message.body, content_type="application/octet-stream", headers=headers)

    async def _spending(self, request: web.Request) -> web.Response:
        if self._read_spending is None:
            raise web.HTTPNotFound(text="Give `inspect` the gateway's --config-file to see what each team has spent.")
        return _json(await asyncio.to_thread(self._read_spending, request.query.get("month", "")))


def _search_bodies(entries: list[Entry], phrase: str, notes: list[str]) -> list[Entry]:
    """As it is written, or as JSON spells it."""
    spellings = {phrase.encode(errors="replace").lower(), dump_json(phrase)[1:-1].lower()}
    found, ends_at = [], monotonic() + _SEARCH_SECONDS
    for count, entry in enumerate(entries):
        if monotonic() > ends_at:
            notes.append(f"Only the newest {count:,} of {len(entries):,} were searched. Narrow the filters for more.")
            break
        with suppress(Unreadable):
            captured = entry.load()
            calls = (message for call in captured.calls for message in (call.sent, call.reply))
            bodies = {message.body for message in (captured.request, captured.response, *calls) if message}
            bodies.add(clients_reply(captured)[0].text.encode(errors="replace"))  # a stream has it in pieces
            if any(spelling in body for body in map(bytes.lower, bodies) for spelling in spellings):
                found.append(entry)
    return found


def _reference(entry: Entry) -> str:
    return f"{entry.file.path.name}:{entry.offset}"


def _json(value: Any) -> web.Response:
    return web.Response(body=dump_json(value), content_type="application/json")
