"""The leftovers of Responses. Items and parts have only their log probabilities: the normaliser shows the rest."""

from collections.abc import Iterator
from typing import Any

from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.leftovers import Leftover, fields_but, fragments_in, in_logprobs, prose_in
from payload_processor.dialects.common.texts import is_label, objects
from payload_processor.dialects.responses import slots
from payload_processor.dialects.responses.normaliser import OPENING_EVENTS

_ADDRESS = ("type", "output_index", "content_index", "summary_index", "command_index")
_DELTA = frozenset((*_ADDRESS, "item_id", "sequence_number", "obfuscation", "logprobs", "delta"))
_OUTPUT = names("output output_text")
# What a response repeats of its request's settings, and why it stopped. Its instructions, tools and metadata are text.
_SETTINGS = names("""
    id model previous_response_id tool_choice truncation prompt_cache_key prompt_cache_retention safety_identifier user
""")
_INNER_SETTINGS = {
    "incomplete_details": ["reason"],
    "reasoning": names("effort summary mode context"),
    "text": ["verbosity"],
    "billing": ["payer"],
}


class ResponsesLeftovers:
    def is_plain(self, frame: dict[str, Any]) -> bool:
        name = frame.get("type")
        return type(name) is str and name in slots.OF_DELTA and frame.keys() <= _DELTA and not frame.get("logprobs")

    def in_frame(self, frame: dict[str, Any]) -> Iterator[Leftover]:
        name = str(frame.get("type"))
        scope = tuple(str(frame.get(field)) for field in _ADDRESS)
        if name in slots.OF_DELTA:
            yield from fields_but(frame, _DELTA)
            yield from in_logprobs(frame, frame.get("delta"), scope)
        elif name in (*OPENING_EVENTS, *slots.LAST_EVENTS) and isinstance(frame.get("response"), dict):
            yield from fields_but(frame, ("response",))
            yield from self.in_reply(frame["response"])
            yield from _in_parts([frame])
        elif name.endswith(".delta") or not name.startswith("response."):
            yield from fields_but(frame, ("delta",))
            if name != "response.audio.delta":  # base64
                yield from fragments_in(frame, prose_in(frame, frame.keys() - {"delta"}), scope)
            yield from _in_parts([frame])
        else:
            yield from _in_parts([frame, frame.get("part"), frame.get("item")])

    def in_reply(self, reply: dict[str, Any]) -> Iterator[Leftover]:
        labels = {name for name in _SETTINGS if isinstance(reply.get(name), str) and is_label(reply[name])}
        settings = {(id(reply.get(name)), field) for name, fields in _INNER_SETTINGS.items() for field in fields}
        for text in prose_in(reply, _OUTPUT | labels | {"model"}):
            if (id(text.holder), text.key) not in settings or not is_label(text.value):
                yield Leftover(text)
        yield from _in_parts(reply.get("output"))


def _in_parts(holders: Any) -> Iterator[Leftover]:
    for holder in objects(holders):
        yield from in_logprobs(holder, holder.get("text"))
        yield from _in_parts(holder.get("content"))
