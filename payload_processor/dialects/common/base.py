"""What the pipeline needs of a dialect beyond what plugins see, and the parts that all dialects share."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Protocol

from payload_processor.api.content.dialect import Dialect, Text, Writer
from payload_processor.api.content.events import Event
from payload_processor.api.content.frames import Frame
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.decoding.errors import StreamError
from payload_processor.decoding.framing import FrameDecoder, SseDecoder, is_done
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.conversation import last_user_message, prepend_text, text_of
from payload_processor.dialects.common.keys import check_key_case, check_key_case_below
from payload_processor.dialects.common.leftovers import Copies, LeftoverFinder
from payload_processor.dialects.common.rounds import Speaker
from payload_processor.dialects.common.texts import objects, texts_in

# What llama.cpp, Ollama and Hugging Face call the output limit. Some servers read these ahead of the API's own field.
SERVERS_OUTPUT_LIMITS = ("n_predict", "num_predict", "max_new_tokens", "max_length", "parameters.max_new_tokens")
_MAX_REASONING_ITEMS = 16
_OPENAI_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class Rewriter(Protocol):
    """Carries hooks' edits back into the frames of one stream.

    Frames whose events were all kept leave as the bytes that came. Frames that close a part or the reply are
    held back as long as a hook could still release text that belongs before them.
    """

    def rewrite(self, frame: Frame | None, read: list[Event], kept: list[Event]) -> list[Frame]:
        """The frames to send now. `frame` gave the events `read`, and the hooks turned them into `kept`.

        `kept is read` if they changed nothing. `frame` is None at the end of input. `Completed` is last in
        `kept` if present, and may be a hook's own, which ends the reply early. Deltas may be empty.
        """

    def release(self) -> list[Frame]:
        """The frames held back, when the backend breaks off."""


class FailureEnding(Protocol):
    """Serves one stream, in an API whose failed streams end with events that refer to what came before."""

    def note(self, sent: bytes) -> None:
        """Is given all that the client gets, in whole frames."""

    def frames(self, error: Reject, error_frame: Frame) -> list[Frame]:
        """What to send in place of the dialect's `error_frame`."""


class StreamForm(Protocol):
    """Serves one stream that its client takes as `content_type`, and not as server-sent events."""

    content_type: str

    def to_events(self, data: bytes, end: bool) -> Iterator[bytes]:
        """Yields every good event before it raises `StreamError`."""

    def from_events(self, data: bytes, end: bool) -> bytes: ...


class WireDialect(Dialect):
    """A non-streamed reply reaches event hooks by `restream`, so both forms take the same path."""

    generates = True
    omissible_end: tuple[Frame, ...] = ()  # an end marker that servers leave out, and some clients wait for
    end_words = re.compile(rb"\[DONE\]")  # a frame without these is none that `ends_stream`
    has_end_marker = True  # without one, only the end of the body ends a stream
    sends_error_alone = False  # its clients miss an `error_frame` that they read together with other bytes
    # Within a request: the fields that hold settings, and those that hold the conversation and the tools. Below
    # them, `_inner_fields` are the names that the API defines, and `_containers` those that lead to more of them.
    _settings: frozenset[str] = frozenset()
    _conversation: frozenset[str] = frozenset()
    _inner_fields: frozenset[str] = frozenset()
    _containers: frozenset[str] = frozenset()
    _messages_field: Any = None  # the name of the field that holds a list of messages, or one string
    _server_state_fields: tuple[str, ...] = ()  # with these, its provider changes something, or runs tools
    text_fields: Collection[str] | None = None  # those that `request_texts` goes through; guards also read the others
    turns_field = ""  # the list that grows with each turn. With it, each text field must be readable by itself.
    _client_tools = re.compile("function|custom")  # the types of the tools that a client runs itself
    _text_part = "text"  # the `type` of a message's text part

    def __init__(self, path: str = "", endpoint: str = "") -> None:
        self.path = path
        self.endpoint = endpoint or self.name

    def check_keys(self, body: dict[str, Any]) -> None:
        if not body.keys() <= self.known_fields:
            check_key_case(body, self.known_fields)
        if not self._settings.isdisjoint(body):
            settings = [value for name, value in body.items() if name in self._settings]
            check_key_case_below(settings, self._inner_fields, self._containers)

    def request_texts(self, body: dict[str, Any]) -> list[Text]:
        # Checked only here, since a long conversation takes time to walk and most plugins never look at it.
        conversation = [value for name, value in body.items() if name in self._conversation]
        check_key_case_below(conversation, self._inner_fields, self._containers)
        return self._request_texts(body)

    def prompt_fields(self, body: dict[str, Any]) -> list[str]:
        """The `text_fields` of this body, in the order of their texts. Only for an API with a `turns_field`."""
        return [name for name in self.text_fields or () if name in body]

    def turn_texts(self, turns: list[dict[str, Any]]) -> list[Text]:
        """What `request_texts` gives for some objects of the `turns_field`."""
        check_key_case_below([turns], self._inner_fields, self._containers)
        return texts_in([turns], 0, "user")

    def speaker(self, turn: dict[str, Any]) -> Speaker:
        """Of one object of the `turns_field`."""
        return None

    def begins_round(self, turns: list[Any], at: int) -> bool:
        """Whether the model answers here, so that no turn before this place merges with one after it."""
        if type(turns[at - 1]) is not dict or self.speaker(turns[at - 1]) != "user":
            return False
        for turn in turns[at : at + _MAX_REASONING_ITEMS]:
            if (speaker := self.speaker(turn) if type(turn) is dict else None) != "reasoning":
                return speaker == "assistant"
        return False

    @abstractmethod
    def _request_texts(self, body: dict[str, Any]) -> list[Text]: ...

    def is_repeatable(self, body: dict[str, Any]) -> bool:
        if not self.generates or any(body.get(name) not in (None, False, []) for name in self._server_state_fields):
            return False
        return all(self._client_tools.fullmatch(str(tool.get("type") or "custom")) for tool in self._tools(body))

    def _tools(self, body: dict[str, Any]) -> list[dict[str, Any]]:
        return objects(body.get("tools"))

    def last_user_text(self, body: dict[str, Any]) -> str:
        content = body.get(self._messages_field)
        return text_of((last_user_message(content) or {}).get("content") if isinstance(content, list) else content)

    def add_context(self, body: dict[str, Any], text: str) -> bool:
        if isinstance(body.get(self._messages_field), str):
            prepend_text(body, self._messages_field, text)
        elif message := last_user_message(body.get(self._messages_field)):
            prepend_text(message, "content", text, self._text_part)
        else:
            return self.add_instructions(body, text)
        return True

    def framing(self, limits: Limits) -> FrameDecoder:
        """Cuts one of this API's streams into frames."""
        return SseDecoder(limits)

    def stream_form(self, limits: Limits) -> StreamForm | None:
        """None if its `stream_type` is that of server-sent events."""
        return None

    def ends_stream(self, frame: Frame) -> bool:
        return is_done(frame)

    def shows_work(self, frame: Frame) -> bool:
        """Whether the model has begun something that gives no deltas, such as hidden reasoning or a web search."""
        return False

    @abstractmethod
    def normaliser(self, model: str, limits: Limits) -> Normaliser: ...

    @abstractmethod
    def rewriter(self, limits: Limits, *, observed: bool, hide_usage: bool, copies: Copies | None = None) -> Rewriter:
        """`observed` promises that no hook edits, so nothing need be held back or kept."""

    @abstractmethod
    def leftover_finder(self) -> LeftoverFinder | None:
        """For one reply. None if no model writes it."""

    def with_unstreamed(self, edited: dict[str, Any], reply: dict[str, Any], copies: Copies) -> dict[str, Any]:
        """Gives an `edited` reply, assembled after `restream`, what the stream could not carry of the first `reply`."""
        return {name: value for name, value in reply.items() if name != "usage" or not value} | edited

    def ask_for_usage(self, body: dict[str, Any]) -> bool:
        """Edits a request so that its stream reports usage. True if the client did not ask for that."""
        return False

    def wants_usage(self, body: dict[str, Any]) -> bool:
        """Whether this request's stream should report usage."""
        return True

    def writer(self, *, include_usage: bool = True, limits: Limits = DEFAULT_LIMITS) -> Writer:
        raise Reject(400, f"Replies cannot be translated into the {self.name} API.", code="not_translatable")

    def error_body(self, error: Reject) -> dict[str, Any]:
        fallback = "server_error" if error.status >= 500 else "invalid_request_error"
        kind = error.type or _OPENAI_ERROR_TYPES.get(error.status, fallback)
        return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}

    def error_answer(self, error: Reject, request: InferenceRequest) -> tuple[int, dict[str, Any]]:
        """The status and body that refuse this request. Its own body may be unreadable, or may not have come."""
        return error.status, self.error_body(error)

    def error_frame(self, error: Reject, request: InferenceRequest) -> Frame:
        """The event that makes the client's SDK raise."""
        return Frame.of(self.error_body(error))

    def failure_ending(self, limits: Limits, *, passed_through: bool) -> FailureEnding | None:
        """None if `error_frame` is all that a failed stream needs."""
        return None

    def assemble_for_hooks(self, frames: Iterable[Frame], limits: Limits) -> dict[str, Any]:
        """Like `assemble`, but `reply_texts` must find all of the stream's text: unedited, it leaves as it came."""
        return self.assemble(frames)

    def open_stream(self, raw: bytes, limits: Limits) -> tuple[dict[str, Any], int]:
        normaliser, decoder = self.normaliser("unknown", limits), self.framing(limits)
        length = 0

        def checked_frames() -> Iterable[Frame]:
            nonlocal length
            for frames in (decoder.feed(raw), decoder.end(normaliser.is_end_marker)):
                for frame in frames:
                    normaliser.read(frame)
                    length += len(frame.raw)
                    yield frame
                    if normaliser.completed:
                        return

        try:
            reply = self.assemble_for_hooks(checked_frames(), limits)
        except (AttributeError, LookupError, TypeError, RecursionError):  # in a field that no event stands for
            raise StreamError.protocol("a field has the wrong type") from None
        normaliser.end()
        return reply, length


def join(frames: Iterable[Frame]) -> bytes:
    return b"".join([frame.raw for frame in frames])
