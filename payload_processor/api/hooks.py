"""The hooks. A plugin is a class with any of these methods, each `def` or `async def`; it inherits nothing.

One instance serves all requests of a worker, so per-request data belongs in `state`.

Optional attributes of a plugin:
    streaming = True              has `process_response`, but takes events or chunks when the response streams
    observes_only = True          its event hook changes nothing, so a reply that cannot be read may pass
    counts_only = True            its event hook only counts tokens, so is spared a whole reply that reports them
    reads_all_text = True         its event hook is also shown unknown fields and copies of the text, as a guard must be
    needs_both_directions = True  listing it for one direction only is a config error
    unused_hooks = {"name", ...}  hooks that its parameters leave nothing to do for
    private_headers = ("name",)   request headers that name the client, which providers are not sent
    wants_reply = True            `on_finish` gets the assembled reply in `outcome.reply`, with no buffering
    blocking = True               its `def` hooks, `start` and `close` run in threads, off the event loop
    max_threads = 1               fewer threads than `--max-blocking-threads`, for code that is not thread-safe
    skippable = False             `onError: skip` is a config error, as it is with `process_request_headers`
    default_profile = "name"      the profile to take when this picker is skipped, in place of the first
    ready = False                 keeps the worker unready until it is true

Optional methods: `link()` once all plugins are built, `start()` before serving, and `close()` at the end.
"""

from collections.abc import Awaitable, Mapping
from typing import Protocol, TypeAlias, TypeVar

from payload_processor.api.content.events import Event
from payload_processor.api.messages.mcp_message import McpMessage
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.messages.response import InferenceResponse
from payload_processor.api.state import CycleState, Outcome, Profile

_T = TypeVar("_T")
_MaybeAwaitable: TypeAlias = Awaitable[_T] | _T


class RequestHeadersProcessor(Protocol):
    def process_request_headers(self, state: CycleState, request: InferenceRequest) -> _MaybeAwaitable[None]:
        """Runs for every request before its body is read, wherever the plugin is listed. For authentication."""


class PreProcessor(Protocol):
    def pre_process(self, state: CycleState, request: InferenceRequest) -> _MaybeAwaitable[None]:
        """Runs for every request, before the picker."""


class ProfilePicker(Protocol):
    def pick(
        self, state: CycleState, request: InferenceRequest, profiles: Mapping[str, Profile]
    ) -> _MaybeAwaitable[Profile]:
        """Chooses one of `profiles`."""


class RequestProcessor(Protocol):
    def process_request(self, state: CycleState, request: InferenceRequest) -> _MaybeAwaitable[None]:
        """Runs in the picked profile's order."""


class ResponseHeadersProcessor(Protocol):
    def process_response_headers(self, state: CycleState, response: InferenceResponse) -> _MaybeAwaitable[None]:
        """Runs before the response headers leave, and needs no body."""


class ResponseProcessor(Protocol):
    def process_response(self, state: CycleState, response: InferenceResponse) -> _MaybeAwaitable[None]:
        """Runs on the whole body, which makes the profile buffer its responses."""


class ResponseEventProcessor(Protocol):
    def process_response_event(
        self, state: CycleState, response: InferenceResponse, event: Event
    ) -> _MaybeAwaitable[list[Event] | None]:
        """Runs for each event, streamed or not. None keeps the event, and a list replaces it."""


class ResponseChunkProcessor(Protocol):
    def process_response_chunk(
        self, state: CycleState, response: InferenceResponse, chunk: str, is_final: bool
    ) -> _MaybeAwaitable[str | None]:
        """Runs for each chunk of a text body, after event hooks. None keeps the chunk."""


class McpMessageProcessor(Protocol):
    def process_mcp_message(self, state: CycleState, message: McpMessage) -> _MaybeAwaitable[None]:
        """Runs for each whole message of an MCP server, where body, event and chunk hooks do not. Edit it in place."""


class PostProcessor(Protocol):
    def post_process(self, state: CycleState, response: InferenceResponse) -> _MaybeAwaitable[None]:
        """Runs once, after the profile's response plugins; on a stream, just before its end leaves."""


class FinishObserver(Protocol):
    def on_finish(self, state: CycleState, outcome: Outcome) -> _MaybeAwaitable[None]:
        """Runs exactly once for a request that the plugin has seen, however it ends."""
