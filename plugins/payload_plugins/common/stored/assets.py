"""Files, vector stores, containers, batches, caches and the like, which a provider keeps for a whole account.

One that a client makes through the gateway gets a sealed id, and no list shows it to others. So an id without a seal
comes from whoever has the account's own key, and is meant for those who were told it.
The routes and fields are those of the openai, anthropic and google-genai packages.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from payload_plugins.common.marks import has_mark
from payload_plugins.common.stored.seals import ASSET_MARK, Opened, Seals, owner_mark
from payload_processor import InferenceRequest, Reject
from payload_processor.internal import plain_path, skim

_ROUTE = re.compile(
    r"(?:.*?/(?:v\d[a-z\d]*|openai))(?:/projects/[^/]+/locations/[^/]+)?"
    r"/(?:files|uploads|vector_stores|containers|(?:messages/)?batches|threads|videos|fine_tuning/jobs|evals"
    r"|cachedContents|interactions)(?:/(?P<rest>[^/;].*)|[/;].*)?",
    re.IGNORECASE | re.DOTALL,
)
_DOWNLOADS = ("/content", "/results", ":download")
_SEALED = re.compile(rf"(?:[A-Za-z]{{1,16}}[_-])?{ASSET_MARK}[\w-]+", re.ASCII)
_SEALED_IN_PATH = re.compile(rf"(?<=[/=]){_SEALED.pattern}", re.ASCII)
_NAMES_ONE = re.compile(r".*(?:ids?|_file)|container|cached_?content", re.IGNORECASE)
_TOOLS_WITH_CONTAINERS = ("code_interpreter", "code_execution", "shell", "web_search_2026", "web_fetch_2026")
_CONTAINERS = frozenset({"container", "container_id"})
_ANY_ASSET = _CONTAINERS | {"file_id", "file_ids", "input_file_id", "output_file_id", "error_file_id", "result_files"}
_ANY_ASSET |= {"vector_store_id", "vector_store_ids", "thread_id"}
_MARK = ASSET_MARK.encode()
_OWN_IDS = frozenset({"id", "first_id", "last_id"})
_HAVE_OWN_IDS = frozenset({"data", "file", "interaction"})
# What a client or a model wrote, in which these names may mean anything.
_DATA = frozenset({"input", "arguments", "parameters", "schema", "metadata", "attributes"})


def assets_in(request: InferenceRequest, seals: Seals, client: str | None) -> "Assets | None":
    """None for a request that neither names one with a seal, nor may make or list one."""
    if client is None or request.dialect.mcp_server:
        return None
    is_other = request.dialect.endpoint == "other"
    route = _ROUTE.fullmatch(plain_path(request.path)) if is_other else None
    # An unknown API may take an encoding that we cannot read. A seal that stays closed finds nothing there.
    is_readable = not (is_other and "content-encoding" in request.headers)
    has_seals = is_readable and has_mark(request.raw, _MARK)
    if route or has_seals or _may_make_container(request):
        return Assets(request, route, seals, owner_mark(client), has_seals=has_seals)
    return None


def _may_make_container(request: InferenceRequest) -> bool:
    if request.dialect.endpoint not in ("openai-responses", "anthropic-messages"):
        return False
    body = skim(request)
    tools = tools if isinstance(tools := body.get("tools"), list) else ()
    kinds = (tool.get("type") for tool in tools if isinstance(tool, dict))
    return "container" in body or any(kind and str(kind).startswith(_TOOLS_WITH_CONTAINERS) for kind in kinds)


class Assets:
    """Serves one request. `backend` is the one that holds what it names."""

    def __init__(
        self, request: InferenceRequest, route: re.Match[str] | None, seals: Seals, owner: bytes, *, has_seals: bool
    ) -> None:
        self.given: dict[str, str] = {}  # the client's spelling of each id that was opened
        self._request, self._route, self._seals, self._owner = request, route, seals, owner
        self._places = list(_places(request.body, "")) if has_seals else []
        in_path = _SEALED_IN_PATH.findall(request.headers[":path"]) if route else []
        sealed = [*in_path, *(_last_segment(holder[key]) for holder, key in self._places)]
        self._opened: dict[str, Opened | None] = {id: seals.open(id, ASSET_MARK) for id in sealed}
        self.backend = next((one.backend for one in self._opened.values() if one), None)
        endpoint = request.dialect.endpoint
        if route:
            is_own = not route["rest"] or bool(in_path)
            self.reply_has_ids = is_own and not (route["rest"] or "").endswith(_DOWNLOADS)
        else:
            self.reply_has_ids = endpoint in ("openai-responses", "anthropic-messages")
        # A search in a store of the whole account finds files that are not this client's.
        names_files = endpoint != "openai-responses" or any(not id.startswith("cntr") for id in sealed)
        self._fields = _ANY_ASSET if names_files else _CONTAINERS

    def refusal(self) -> Reject | None:
        if self._route and not self._route["rest"] and self._request.method in ("GET", "HEAD"):
            return Reject(403, "This list would show what other clients have stored.", code="stored_state_not_shared")
        for id, opened in self._opened.items():
            if opened is None or opened.owner != self._owner:
                return Reject(404, f'Nothing was found with the id "{id[:200]}".', code="not_found")
        return None

    def open(self, *, is_shared: bool) -> None:
        """Puts the provider's own ids into the request."""
        own = {id: opened.id for id, opened in self._opened.items() if opened}
        self.given = {id: sealed for sealed, id in own.items()}
        self.reply_has_ids = self.reply_has_ids and (bool(own) or not is_shared)
        for holder, key in self._places:
            sealed = _last_segment(holder[key])
            holder[key] = holder[key].removesuffix(sealed) + own.get(sealed, sealed)
        if self._route and own:
            headers = self._request.headers
            headers[":path"] = _SEALED_IN_PATH.sub(
                lambda found: quote(own.get(found[0], found[0]), safe="", errors="replace"), headers[":path"]
            )

    def may_be_in(self, payload: bytes) -> bool:
        return self.reply_has_ids and bool(
            self._route or b"container" in payload or b"file_id" in payload or self.given
        )

    def with_seals(self, reply: Any, backend: str) -> Any:
        def sealed(id: str) -> str:
            return self.given.get(id) or self._seals.seal(id, self._owner, backend, ASSET_MARK)

        def walk(value: Any, name: str, *, has_own_id: bool) -> Any:
            if isinstance(value, list):
                return [walk(one, name, has_own_id=has_own_id) for one in value]
            if isinstance(value, dict):
                return {
                    key: inner if key in _DATA else walk(inner, key, has_own_id=keeps(key, inner, has_own_id))
                    for key, inner in value.items()
                }
            if not (isinstance(value, str) and value):
                return value
            if name in self._fields or (has_own_id and name in _OWN_IDS):
                return sealed(value)
            collection, _, id = value.rpartition("/")
            if has_own_id and name == "name" and collection.endswith("cachedContents"):
                return f"{collection}/{sealed(id)}"
            return self.given.get(value, value) if _NAMES_ONE.fullmatch(name) else value

        def keeps(key: str, inner: Any, has_own_id: bool) -> bool:
            return key == "container" or (has_own_id and (isinstance(inner, str) or key in _HAVE_OWN_IDS))

        return walk(reply, "", has_own_id=self._route is not None)


def _last_segment(name: str) -> str:
    """Google names a cache `cachedContents/ID`."""
    return name.rpartition("/")[2]


def _places(holder: Any, name: str) -> Iterator[tuple[Any, Any]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        field = key if isinstance(key, str) else name
        if isinstance(value, dict | list):
            yield from _places(value, field)
        elif _is_sealed(value) and _NAMES_ONE.fullmatch(field):
            yield holder, key


def _is_sealed(value: Any) -> bool:
    return isinstance(value, str) and ASSET_MARK in value and bool(_SEALED.fullmatch(_last_segment(value)))
