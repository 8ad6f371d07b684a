"""A server-sent event, taken apart so that any text in it can be edited: its JSON, other data, and its comments."""

import re
from collections.abc import Iterator
from typing import Any

from payload_processor.api.content.dialect import Text
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json, load_json, repeats_a_key
from payload_processor.decoding.framing import BOM, is_done
from payload_processor.dialects.common.leftovers import Leftover, LeftoverFinder
from payload_processor.dialects.common.texts import is_label, texts_in

_DATA_BYTES = len(b"data: \n\n")
_EVENT_BYTES = len(b"event: \n")
_LINE_END = re.compile(r"\r\n?|\n")


def is_bare(frame: Frame, body: dict[str, Any]) -> bool:
    """Whether a frame's bytes hold nothing but this JSON of it, under the name of its type if any."""
    payload, event = frame.payload or b"", frame.event
    spare = len(frame.raw) - len(payload) - _DATA_BYTES
    if event is not None:
        if event != body.get("type"):
            return False
        spare -= _EVENT_BYTES + len(event)
    return spare <= 2 and not repeats_a_key(payload, body)  # lines may end with CR LF


class OpenFrame:
    def __init__(self, frame: Frame, *, may_edit: bool) -> None:
        self.original = frame
        self._edited = False
        # Each line but those of the data, as its field's name and the rest.
        self._lines: list[list[str]] = []
        for line in _LINE_END.split(frame.raw.removeprefix(BOM).decode(errors="replace")):
            name, colon, rest = line.partition(":")
            if line and name != "data":
                is_field = name in ("", "event", "id", "retry")
                self._lines.append([name + colon, rest] if is_field else ["", line])
        self._is_json = False
        self._data: list[Any] = []  # as a list, so that a `Text` can point at it
        if frame.payload and not is_done(frame):
            try:
                self._data, self._is_json = [load_json(frame.payload)], True
                self._edited = may_edit and repeats_a_key(frame.payload, self._data[0])
            except ValueError:
                self._data = [frame.data]

    def leftovers(self, finder: LeftoverFinder) -> Iterator[Leftover]:
        for line in self._lines:
            if line[0] in ("", ":") or not is_label(line[1].strip()):
                yield from map(Leftover, texts_in(line, 1, "assistant"))
        if self._data and isinstance(self._data[0], dict):
            yield from finder.in_frame(self._data[0])
        elif self._data:
            yield from map(Leftover, texts_in(self._data, 0, "assistant"))

    def edit(self, text: Text, value: str) -> None:
        self._edited = self.assign(text, value) or self._edited

    @staticmethod
    def assign(text: Text, value: str) -> bool:
        """True if that changed the text."""
        if value == text.value:
            return False
        try:
            text.value = value
        except ValueError:
            text.holder[text.key] = {}  # a hook left no JSON of it
        return True

    def closed(self) -> Frame:
        frame = self.original
        if not self._edited:
            return frame
        payload = frame.payload
        if self._data:
            payload = dump_json(self._data[0]) if self._is_json else self._data[0].encode(errors="replace")
        lines = [_LINE_END.sub(" ", name + rest).encode(errors="replace") for name, rest in self._lines]
        lines += [b"data: " + line for line in (payload or b"").splitlines()]
        values = {name: rest.removeprefix(" ") for name, rest in self._lines}
        stray = "\n".join(rest for name, rest in self._lines if not name)
        return Frame(
            b"\n".join([*lines, b"\n"]), payload, values.get("event:") or None, values.get("id:", frame.id), stray
        )
