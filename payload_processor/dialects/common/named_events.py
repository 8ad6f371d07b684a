"""Streams whose events each have a `type`, as Anthropic's and the Responses API's do."""

from typing import Any

from payload_processor.api.content.frames import Frame
from payload_processor.decoding.errors import StreamError, stray_error


def event_of(frame: Frame | None) -> dict[str, Any]:
    """The frame's JSON object, or an empty one."""
    try:
        body = frame.json if frame is not None and frame.payload else None
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def checked_event(frame: Frame) -> dict[str, Any]:
    """The same, but raises for an error event, and for a broken object, whose text no hook could be shown."""
    if frame.stray and (error := stray_error(frame)):
        raise error
    event = event_of(frame)
    if frame.event == "error" or event.get("type") == "error" or ("type" not in event and event.get("error")):
        raise StreamError.from_provider(event or frame.data)
    if not event and frame.payload and frame.payload.lstrip().startswith(b"{"):
        return dict(frame.json)
    # Some SDKs would take the type from the name, and read text that we took for nothing.
    if "type" not in event and (frame.event or "").startswith(("message_", "content_block_", "response.")):
        raise StreamError.protocol("an event has no type")
    return event


def is_last_event(frame: Frame, types: tuple[str, ...]) -> bool:
    return event_of(frame).get("type") in (*types, "error") or stray_error(frame) is not None


def frame_of(event: dict[str, Any]) -> Frame:
    """The SDKs need the type both as the event's name and in its JSON."""
    name = event.get("type")
    return Frame.of(event, name if isinstance(name, str) and name.isprintable() else None)
