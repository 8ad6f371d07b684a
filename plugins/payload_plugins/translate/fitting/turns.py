"""Who speaks when: empty turns, the places of system messages, and the order of roles."""

from itertools import groupby

from payload_plugins.translate.neutral import (
    ChatRequest,
    MediaPart,
    Message,
    Part,
    ReasoningPart,
    TextPart,
    ToolResultPart,
    invalid,
    text_of,
)

_FILLER = "."  # for a turn that must have text, and has nothing to say


def fit_turns(request: ChatRequest) -> None:
    rules = request.rules
    if not rules.empty_turns and (not request.messages or _has_blanks(request.messages)):
        if not any(map(_says_something, request.messages)):
            raise invalid("messages must hold a message that is not empty.")
        _fill_empty_turns(request)
    if rules.system_messages != "anywhere":
        _place_system_messages(request)
    _open_with_the_user(request)
    if not rules.repeated_roles:
        _merge_neighbours(request)


def _is_blank(part: Part) -> bool:
    return isinstance(part, TextPart) and (not part.text or part.text.isspace())


def _says_something(message: Message) -> bool:
    for part in message.parts:  # noqa: SIM110 (a generator takes three times as long)
        if not (_is_blank(part) or isinstance(part, ReasoningPart)):
            return True
    return False


def _has_blanks(messages: list[Message]) -> bool:
    for message in messages:
        part = None
        for part in message.parts:
            if type(part) is TextPart and (not part.text or part.text.isspace()):
                return True
        if part is None or type(part) is ReasoningPart:
            return True
    return False


def leading_count(messages: list[Message]) -> int:
    """Of the system messages at the start."""
    for at, message in enumerate(messages):
        if message.role != "system":
            return at
    return len(messages)


def _fill_empty_turns(request: ChatRequest) -> None:
    """An empty turn gets a filler. Were it left out, its neighbours would merge, or another role would speak last."""
    for message in request.messages:
        _keep_spaces(message.parts)
    messages: list[Message] = []
    for role, group in groupby(request.messages, lambda message: message.role):
        turn = list(group)
        is_empty = role != "system" and not any(map(_says_something, turn))
        is_prefill = role == "assistant" and turn[-1] is request.messages[-1]
        if is_empty and is_prefill and request.passes_through and not any(message.parts for message in turn):
            messages += turn  # the Messages API allows this one
            continue
        if is_empty or request.passes_through:
            turn = [message for message in turn if _remove_blanks(message, request)]
        else:  # those providers that refuse a blank text beside others skip it themselves
            turn = [message for message in turn if not all(map(_is_blank, message.parts))]
        if is_empty:
            request.drop("messages.empty")
            if is_prefill:
                continue  # it asks for nothing but the model's turn
            turn = turn or [Message(role, [])]
            turn[-1].parts.append(TextPart(_FILLER))
        messages += turn
    request.messages = messages


def _keep_spaces(parts: list[Part]) -> None:
    """Claude writes a blank block between two cited passages, which would run together without it."""
    for before, space, after in zip(parts, parts[1:], parts[2:], strict=False):
        match before, space, after:
            case TextPart() as text, TextPart() as blank, TextPart() if blank.text.isspace() and not _is_blank(text):
                text.text, blank.text = text.text + blank.text, ""


def _remove_blanks(message: Message, request: ChatRequest) -> bool:
    """Whether the message stays. A system message without content may be there for its other fields."""
    if not message.parts and message.role == "system":
        return True
    parts = [part for part in message.parts if not _is_blank(part)]
    if not parts or len(parts) < len(message.parts):
        message.parts = parts
        request.drop("messages.empty")
    return bool(parts)


def _place_system_messages(request: ChatRequest) -> None:
    """A late one that may not stand becomes the user's text. Moving it to the top would change every earlier turn."""
    messages, places = request.messages, request.rules.system_messages
    count = leading_count(messages)
    placed = messages[:count]
    if places == "single" and count > 1:
        placed = [Message("system", [TextPart(text_of([part for one in placed for part in one.parts], "\n\n"))])]
        request.tidied("messages.system")
    if len(placed) == count and "system" not in [message.role for message in messages[count:]]:
        return
    runs = [list(run) for _, run in groupby(messages[count:], lambda message: message.role)]
    for at, run in enumerate(runs):
        if run[0].role == "system" and not (places == "afterUser" and _awaits_reply(runs, at)):
            for message in run:
                if texts := [part for part in message.parts if isinstance(part, TextPart) and not _is_blank(part)]:
                    placed.append(Message("user", [*texts]))
                    request.drop("messages.system")
                elif places == "afterUser":
                    placed.append(message)
                else:
                    request.tidied("messages.system")
        else:
            placed += run
    request.messages = placed


def _awaits_reply(runs: list[list[Message]], at: int) -> bool:
    return runs[at - 1][0].role == "user" and (at + 1 == len(runs) or runs[at + 1][0].role == "assistant")


def _open_with_the_user(request: ChatRequest) -> None:
    messages, rules = request.messages, request.rules
    at = leading_count(messages)
    if (not rules.empty_turns) if at == len(messages) else (messages[at].role != "user" and not rules.assistant_first):
        messages.insert(at, Message("user", [TextPart(_FILLER)]))
        request.drop("messages.first_turn")


def _merge_neighbours(request: ChatRequest) -> None:
    merged: list[Message] = []
    for message in request.messages:
        is_repeat = merged and merged[-1].role == message.role
        if is_repeat and not any(isinstance(part, ToolResultPart) for part in message.parts):
            merged[-1].parts += message.parts
            request.tidied("messages.order")
        else:
            merged.append(message)
    request.messages = merged


def accompany_documents(request: ChatRequest) -> None:
    if request.rules.lone_documents or MediaPart not in {type(part) for one in request.messages for part in one.parts}:
        return
    for _, group in groupby(request.messages, lambda message: message.role):
        turn = list(group)
        parts = [part for message in turn for part in message.parts]
        has_document = any(isinstance(part, MediaPart) and part.kind == "document" for part in parts)
        if has_document and not any(isinstance(part, TextPart) and not _is_blank(part) for part in parts):
            turn[-1].parts.append(TextPart(_FILLER))
            request.drop("messages.lone_document")
