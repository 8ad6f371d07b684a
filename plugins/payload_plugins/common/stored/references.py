"""The ids in one request that stand for something which a provider has stored.

The places are those in the OpenAI SDK's `resources/responses`, `resources/conversations` and `resources/chat`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any
from urllib.parse import quote

from payload_plugins.common.stored.assets import Assets, assets_in
from payload_plugins.common.stored.seals import MARK, Opened, Seals, owner_mark
from payload_processor import InferenceRequest, Reject
from payload_processor.internal import is_gateway_item_id, plain_path, skim

Json = dict[str, Any]
_PATH = re.compile(
    r"(.*?/(?:responses|conversations|chat/completions))(?:/(?:compact|input_tokens)|/([^/]+)(/.*)?)?",
    re.IGNORECASE | re.DOTALL,
)
_SEALED_IN_TEXT = re.compile(rf"(?<=[/=])(?:[A-Za-z]+[_-])?{MARK}[\w-]+")
_ID_KEYS = ("id", "Id", "iD", "ID")  # backends written in Go read fields in any case
_NAMING = frozenset({*_ID_KEYS, "approval_request_id"})
_SAYS_NOTHING = frozenset({*_ID_KEYS, "type", "status", "role"})
# A provider adds what it has stored of these to what the request says.
_LOOKED_UP = ("web_search_call", "file_search_call", "code_interpreter_call")


@dataclass(frozen=True)
class Keeping:
    """How a gateway keeps its clients apart. Without `client-keys` it has nobody to."""

    seals: Seals = field(default_factory=Seals)
    is_shared: bool = False


@dataclass(slots=True)
class _Reference:
    holder: Json
    key: str
    opened: Opened | None
    is_item: bool = False
    is_needed: bool = True  # the request means something else without what is stored under it


def references_in(request: InferenceRequest, seals: Seals, client: str | None) -> "References | None":
    """None for a request that has nothing to do with what is stored."""
    path, assets = _storing_path(request), assets_in(request, seals, client)
    return References(request, path, seals, client, assets) if path or assets else None


def _storing_path(request: InferenceRequest) -> re.Match[str] | None:
    endpoint = request.dialect.endpoint
    if endpoint not in ("other", "openai-responses", "openai-input-tokens", "openai-compact", "openai-chat"):
        return None
    if endpoint == "openai-chat" and request.path == request.dialect.path and not skim(request).get("store"):
        return None
    return _PATH.fullmatch(plain_path(request.path))


class References:
    """`backend` is the one that stored what the request refers to. With `needs_backend`, no other can answer."""

    def __init__(
        self,
        request: InferenceRequest,
        path: re.Match[str] | None,
        seals: Seals,
        client: str | None,
        assets: Assets | None,
    ) -> None:
        self.seals = seals
        self.assets = assets
        self.owner = owner_mark(client)
        self.has_client = client is not None
        self.given: dict[str, str] = {}  # the client's spelling of each id that was opened
        self._request = request
        self._path = path
        self._in_path = {"id": path[2] if path else None}
        self._body = body = skim(request, _has_id) if path else {}
        self._found = [*self._fields(), *self._items()]
        stores = body.get("store") if request.dialect.endpoint == "openai-chat" else body.get("store") is not False
        self._stores = bool(path and (stores or body.get("background")))
        # The latest item counts, after the fields: a conversation may have moved between accounts.
        sealed = [one for one in self._found if one.opened]
        needed = [one for one in sealed if one.is_needed]
        first = next((one for one in needed if not one.is_item), None) or next(reversed(needed or sealed), None)
        self.backend = first.opened.backend if first and first.opened else None
        self.needs_backend = bool(needed)
        if assets and assets.backend is not None and not needed:
            self.backend, self.needs_backend = assets.backend, True

    @property
    def reply_has_own_ids(self) -> bool:
        """Those of a response, a conversation or their items."""
        return self._stores or bool(self.given)

    @property
    def reply_has_ids(self) -> bool:
        return self.reply_has_own_ids or bool(self.assets and self.assets.reply_has_ids)

    def _reference(self, holder: Json, key: str, *, is_item: bool = False, is_needed: bool = True) -> _Reference:
        id = holder[key]
        return _Reference(holder, key, self.seals.open(id) if isinstance(id, str) else None, is_item, is_needed)

    def _fields(self) -> Iterator[_Reference]:
        if self._in_path["id"]:
            yield self._reference(self._in_path, "id")
        for key, value in self._body.items():
            name = key.casefold() if value else ""
            if name == "conversation" and isinstance(value, dict):
                yield from (self._reference(value, inner) for inner in _ID_KEYS if inner in value)
            elif name in ("previous_response_id", "conversation", "conversation_id"):
                yield self._reference(self._body, key)
            elif name == "prompt_cache_options" and isinstance(value, dict) and value.get("comparison_response_id"):
                yield self._reference(value, "comparison_response_id")

    def _items(self) -> Iterator[_Reference]:
        asked: list[Any] = []  # the requests for approval that the request itself holds
        for name, items in self._body.items():
            if name.casefold() not in ("input", "items"):
                continue
            objects = [item for item in (items if isinstance(items, list) else (items,)) if type(item) is dict]
            for item in filterfalse(_NAMING.isdisjoint, objects):
                for key in _ID_KEYS:
                    if key in item and item[key] and not is_gateway_item_id(item[key]):
                        yield self._reference(item, key, is_item=True, is_needed=_is_only_a_reference(item))
                        if item.get("type") == "mcp_approval_request":
                            asked.append(item[key])
                if approval := item.get("approval_request_id"):
                    is_needed = approval not in asked and item.get("type") == "mcp_approval_response"
                    yield self._reference(item, "approval_request_id", is_needed=is_needed)

    def _is_own(self, reference: _Reference) -> bool:
        return not self.has_client or (reference.opened is not None and reference.opened.owner == self.owner)

    def refusal(self) -> Reject | None:
        """What to answer, unless the backend shares its stored state."""
        if not self.has_client:
            return None
        if self.assets and (refusal := self.assets.refusal()):
            return refusal
        if self._path and (self._request.is_upgrade or (self._request.method in ("GET", "HEAD") and not self._path[2])):
            what = "A WebSocket" if self._request.is_upgrade else "This list"
            return Reject(403, f"{what} would reach what other clients have stored.", code="stored_state_not_shared")
        for one in self._found:
            is_old_reasoning = one.opened is None and one.is_item and one.holder.get("type") == "reasoning"
            if one.is_needed and not (is_old_reasoning or self._is_own(one)):
                message = f'Nothing was found with the id "{str(one.holder[one.key])[:200]}".'
                is_previous = one.key == "previous_response_id"
                return Reject(404, message, code="previous_response_not_found" if is_previous else "not_found")
        return None

    def open(self, *, is_shared: bool) -> None:
        """Puts the provider's own ids into the request. An item that brings its content loses an id of another's."""
        if self.assets:
            self.assets.open(is_shared=is_shared)
        left_out = set()
        for one in self._found:
            kind = one.holder.get("type") if one.is_item else None
            may_use = is_shared or self._is_own(one)
            is_elsewhere = one.opened is not None and self.needs_backend and one.opened.backend != self.backend
            if kind == "reasoning" and one.is_needed and (is_elsewhere or not may_use):
                left_out.add(id(one.holder))
            elif one.opened and may_use and not (is_elsewhere and one.is_item and not one.is_needed):
                self.given[one.opened.id] = one.holder[one.key]
                one.holder[one.key] = one.opened.id
            elif one.opened and (kind == "mcp_approval_request" or not one.is_item):
                one.holder[one.key] = one.holder[one.key][:48]  # an answer names its request, so both need some id
            elif one.is_item and (one.opened or (not may_use and self._would_be_looked_up(kind))):
                del one.holder[one.key]
            else:
                continue
            self._body = self._request.body  # the same fields, but now their edits are looked for
        for name, items in self._body.items() if left_out else ():
            if isinstance(items, list):
                self._body[name] = [item for item in items if id(item) not in left_out]
        if self._path and self._path[2]:
            self._open_path(self._path)

    def _would_be_looked_up(self, kind: object) -> bool:
        """A request that stores nothing gets ids without seals, and sends them back with their content."""
        return kind in _LOOKED_UP or (self._stores and kind != "mcp_approval_request")

    def _open_path(self, path: re.Match[str]) -> None:
        """The backend gets the path that was checked. An item's id or a cursor counts only within what that names."""

        def opened(found: re.Match[str]) -> str:
            if (inner := self.seals.open(found[0])) is None:
                return found[0]
            self.given[inner.id] = found[0]
            return quote(inner.id, safe="", errors="replace")

        headers = self._request.headers
        start, id, rest = path[1], self._in_path["id"] or "", path[3] or ""
        rest = quote(rest, safe="/:") + "".join(headers[":path"].partition("?")[1:])
        headers[":path"] = f"{quote(start)}/{quote(id, safe=':', errors='replace')}{_SEALED_IN_TEXT.sub(opened, rest)}"


def _has_id(item: Json) -> bool:
    return not _NAMING.isdisjoint(item)


def _is_only_a_reference(item: Json) -> bool:
    kind = item.get("type")
    if kind == "reasoning":
        return not (item.get("encrypted_content") or item.get("content"))
    if kind == "image_generation_call":
        return not item.get("result")
    if kind == "item_reference" or not (kind or "role" in item):
        return True
    return kind not in _LOOKED_UP and all(name in _SAYS_NOTHING or item[name] is None for name in item)
