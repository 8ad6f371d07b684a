"""A fitted conversation as the system prompt and the alternating turns that most providers want."""

from itertools import groupby

from payload_plugins.translate.neutral import ChatRequest, Message, Part, TextPart


def system_and_turns(request: ChatRequest) -> tuple[list[Part], list[Message]]:
    """Neighbours are merged, and empty texts left out. A system message stays a turn where the model takes that."""
    turns = []
    for role, group in groupby(filter(_is_not_blank, request.messages), lambda message: message.role):
        parts = (part for message in group for part in message.parts)
        turns.append(Message(role, [part for part in parts if not isinstance(part, TextPart) or part.text]))
    if turns and turns[0].role == "system":
        return turns[0].parts, turns[1:]
    return [], turns


def _is_not_blank(message: Message) -> bool:
    return any(not isinstance(part, TextPart) or part.text.strip() for part in message.parts)
