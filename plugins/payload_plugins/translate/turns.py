"""A conversation as the alternating turns that most providers want."""

from dataclasses import replace

from payload_plugins.translate.neutral import ChatRequest, Message, Part, ToolResultPart, invalid

# Gemini and Claude each refuse the other's reasoning signatures, so Gemini's reach the client with this in front.
GEMINI_MARK = "gemini:"


def turns_of(request: ChatRequest) -> list[Message]:
    """The request's turns, with one result for each call: these APIs count them."""
    turns = request.turns()
    for turn in turns:
        parts: list[Part] = []
        results: dict[str, ToolResultPart] = {}
        for part in turn.parts:
            if not isinstance(part, ToolResultPart):
                parts.append(part)
            elif first := results.get(part.call_id):
                first.content += part.content
                first.is_error |= part.is_error
                first.cache = part.cache or first.cache
            else:
                results[part.call_id] = replace(part, content=list(part.content))
        turn.parts = [*results.values(), *parts]
    return turns


def no_messages() -> Exception:
    return invalid("messages must hold a user or assistant message that is not empty.")
