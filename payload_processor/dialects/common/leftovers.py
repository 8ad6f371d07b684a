"""Leftovers: the texts of a reply that no event stands for, such as a vendor's own fields and copies of the answer.

Only plugins that declare `reads_all_text` are shown them. Each dialect says where its leftovers are.
"""

import re
from collections.abc import Container, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from payload_processor.api.content.dialect import Text
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.dialects.common.attachments import Attachment
from payload_processor.dialects.common.texts import is_label, texts_in

# Labels and media that only replies have. A request may use these names for anything.
_LABELS = frozenset(
    {"object", "format", "channel", "severity", "service_tier", "inference_geo", "mime_type", "request_id"}
    | {"finish_reason", "native_finish_reason", "b64_json", "thoughtSignature"}
)
# A data URL, or a long run of base64 that has a digit early on, as any real file's has.
_MEDIA = re.compile(r"(?:data:[\w.+/-]{1,100};base64,|(?=.{1024})(?=\D{0,1023}\d))[A-Za-z0-9+/]*+=*")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks")


class Leftover(NamedTuple):
    """Texts with the same `lane` in successive frames are fragments of one text. Without a lane, a text is whole.

    If it `grows`, each frame repeats all of the lane's text so far.
    """

    text: Text
    lane: Hashable = None
    grows: bool = False


class LeftoverFinder(Protocol):
    """Serves one reply. A frame is given as its JSON object, which may have any shape."""

    def is_plain(self, frame: dict[str, Any]) -> bool:
        """A quick test that is true for the usual frame of one token, and never for a frame with leftovers."""

    def in_frame(self, frame: dict[str, Any]) -> Iterable[Leftover]: ...

    def in_reply(self, reply: dict[str, Any]) -> Iterable[Leftover]:
        """Those of a reply that was not streamed."""


class NoLeftovers:
    def is_plain(self, frame: dict[str, Any]) -> bool:
        return True

    def in_frame(self, frame: dict[str, Any]) -> Iterable[Leftover]:
        return ()

    def in_reply(self, reply: dict[str, Any]) -> Iterable[Leftover]:
        return ()


@dataclass(slots=True)
class Copies:
    """Tells a rewriter whether a frame's other copies of a text may stay when hooks edit that text.

    They may as long as every plugin that has made an edit also reads leftovers.
    """

    are_guarded: bool = False


def fields_but(item: Any, known: Container[str | None]) -> Iterator[Leftover]:
    """The whole texts in an object, outside its `known` fields."""
    if isinstance(item, dict):
        yield from (Leftover(text) for text in prose_in(item, known))


def prose_in(item: dict[str, Any], known: Container[str | None] = ()) -> Iterator[Text]:
    others = {name: value for name, value in item.items() if value and name not in known} if known else item
    for text in texts_in([others], 0, "assistant"):
        value = None if type(text) is Attachment else text.holder[text.key]
        if type(value) is not str or not ((text.key in _LABELS and is_label(value)) or _MEDIA.fullmatch(value)):
            text.holder = item if text.holder is others else text.holder
            yield text


def fragments_in(
    delta: dict[str, Any], texts: Iterable[Text], scope: Hashable, *, grows: bool = False
) -> Iterator[Leftover]:
    """Gives lanes to the `texts` in a delta that a client joins, as OpenAI's SDK does: those that it can find again."""
    paths: dict[int, Hashable] = {}
    pending: list[tuple[dict[str, Any], Hashable]] = [(delta, scope)]
    while pending:
        item, path = pending.pop()
        paths[id(item)] = path
        for name, value in item.items():
            if type(value) is dict:
                pending.append((value, (path, name)))
            elif type(value) is list:
                pending += [
                    (entry, (path, name, str(entry.get("index", position))))
                    for position, entry in enumerate(value)
                    if type(entry) is dict and ("index" in entry or name in _REASONING_LISTS)
                ]
    for text in texts:
        is_joined = id(text.holder) in paths and type(text.holder[text.key]) is str
        yield Leftover(text, (paths[id(text.holder)], text.key), grows) if is_joined else Leftover(text)


class _Spelled(Text):
    """Text that log probabilities spell. They cannot be made to spell another, so an edit removes them."""

    __slots__ = ("_spelled",)

    def __init__(self, holder: dict[str, Any], spelled: str, *, is_json: bool) -> None:
        super().__init__(holder, "logprobs", "assistant")
        self._spelled = spelled
        self.is_json = is_json

    @property
    def value(self) -> str:
        return self._spelled

    @value.setter
    def value(self, text: str) -> None:
        if text != self._spelled:
            self.holder["logprobs"] = [] if isinstance(self.holder["logprobs"], list) else None


def in_logprobs(holder: Any, text: Any, lane: Hashable = None) -> Iterator[Leftover]:
    """What `holder["logprobs"]` spell beyond `text`: their chosen tokens if these differ, and every alternative."""
    logprobs = holder.get("logprobs") if isinstance(holder, dict) else None
    if not logprobs or not isinstance(logprobs, dict | list | str):
        return
    chosen = chosen_tokens(logprobs)
    if chosen and (spelled := "".join(chosen)) != text:
        yield Leftover(_Spelled(holder, spelled, is_json=False), lane and (lane, "logprobs"))
    known = {"", *chosen}
    if others := [token for token in dict.fromkeys(_strings(logprobs)) if token not in known]:
        yield Leftover(_Spelled(holder, dump_json(others).decode(), is_json=True))


def chosen_tokens(logprobs: Any) -> list[str]:
    """From the log probabilities of any of OpenAI's APIs. Empty if they have another shape."""
    with suppress(AttributeError, LookupError, TypeError):
        if isinstance(logprobs, list):
            tokens = [entry["token"] for entry in logprobs]
        else:
            entries = [*(logprobs.get("content") or ()), *(logprobs.get("refusal") or ())]
            tokens = list(logprobs.get("tokens") or [entry["token"] for entry in entries])
        if all(type(token) is str for token in tokens):
            return tokens
    return []


def _strings(value: Any, name: str = "") -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) is dict:
        if name == "top_logprobs" and "logprob" not in value:  # a text completion's alternatives are keys
            yield from value
        for key, item in value.items():
            yield from _strings(item, key)
    elif type(value) is list and name == "bytes" and all(type(item) is int for item in value):
        with suppress(ValueError):
            yield bytes(value).decode(errors="replace")
    elif type(value) is list:
        for item in value:
            yield from _strings(item, name)
