"""Between a Responses stream and the response that it stands for, which its last event holds."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from payload_processor.api.content.events import Delta, PartKey
from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.limits import Limits
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects.common.named_events import event_of, frame_of
from payload_processor.dialects.responses import shapes
from payload_processor.dialects.responses.normaliser import ResponsesNormaliser, output_texts
from payload_processor.dialects.responses.slots import LAST_EVENTS

# Shows hooks what a stream says and its last event does not. No client sees this field.
STREAMED_ONLY = "streamed_only_texts"


def assemble(frames: Iterable[Frame]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    items: dict[int, Any] = {}
    for frame in frames:
        event = event_of(frame)
        if event.get("type") in LAST_EVENTS:
            response = event["response"]
        elif event.get("type") == "response.output_item.done" and event.get("item"):
            items[event.get("output_index") or 0] = event["item"]
    # Some servers leave the last event's output empty.
    whole = {**response, "output": response.get("output") or [items[index] for index in sorted(items)]}
    copy: dict[str, Any] = load_json(dump_json(whole))  # it repeats every tool, which `deepcopy` is slow to walk
    return copy


def assemble_for_hooks(frames: Iterable[Frame], limits: Limits) -> dict[str, Any]:
    frames, normaliser = list(frames), ResponsesNormaliser("unknown", limits)
    pieces: dict[PartKey, list[str]] = defaultdict(list)
    for frame in frames:
        for event in normaliser.read(frame):
            if isinstance(event, Delta) and event.text:
                pieces[event.key].append(event.text)
    response = assemble(frames)
    shown = {text.value for text in output_texts(response)}
    if missing := [text for text in dict.fromkeys(map("".join, pieces.values())) if text not in shown]:
        response[STREAMED_ONLY] = missing
    return response


def restream(reply: dict[str, Any]) -> list[Frame]:
    if reply.get("error"):
        raise StreamError.from_provider({"error": reply["error"]})
    response = {name: value for name, value in reply.items() if name != STREAMED_ONLY}
    if not isinstance(response.get("output"), list):
        raise StreamError.protocol("it has no list of output items")
    unknown_yet: dict[str, None] = {
        name: None for name in ("usage", "incomplete_details", "output_text") if name in response
    }
    opening: dict[str, Any] = {**response, **unknown_yet, "status": "in_progress", "output": []}
    events = [{"type": "response.created", "response": opening}]
    try:
        for index, item in enumerate(response["output"]):
            events += shapes.item_events(item, index)
    except (AttributeError, TypeError, RecursionError):
        raise StreamError.protocol("an output item has the wrong shape") from None
    events.append(shapes.last_event(response))
    return [frame_of({**event, "sequence_number": number}) for number, event in enumerate(events)]
