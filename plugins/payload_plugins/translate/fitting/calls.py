"""Tool calls and their results: arguments, pairing, names and ids."""

import re
from collections import Counter, deque

import orjson

from payload_plugins.translate.models.substitutes import all_fit, fitted
from payload_plugins.translate.neutral import (
    ChatRequest,
    Message,
    Part,
    TextPart,
    Tool,
    ToolCallPart,
    ToolChoice,
    ToolResultPart,
    refuse_deep_arguments,
)
from payload_processor import dump_json
from payload_processor.streaming import pack_call_id

_VERY_LONG_ID = "a" * 1000
_NO_RESULT = "No result was recorded for this call."


def fit_arguments(request: ChatRequest) -> None:
    if request.rules.malformed_arguments:
        return
    for call in request.given_calls:
        if call.arguments and not _is_object(call.arguments):
            (request.tidied if call.arguments.isspace() else request.drop)("messages.malformed_arguments")
            call.arguments = as_object(call.arguments)


def as_object(arguments: str) -> str:
    refuse_deep_arguments(arguments)
    if _is_object(arguments):
        return arguments
    return dump_json({"raw_arguments": arguments} if arguments.strip() else {}).decode()


def _is_object(source: str) -> bool:
    """As strictly as backends read it. `load_json` would also take NaN, and half of a surrogate pair."""
    try:
        return isinstance(orjson.loads(source), dict)
    except orjson.JSONDecodeError:
        return False


def pair_calls(request: ChatRequest) -> None:
    """Afterwards, a message with calls is followed at once by one result for each, unless it ends the conversation."""
    if request.rules.unpaired_calls:
        return
    paired: list[Message] = []
    calls: list[ToolCallPart] = []  # those of the last message in `paired`
    replies: list[Message] = []  # what has come since
    for message in request.messages:
        if message.role != "assistant":
            replies.append(message)
        elif calls and not replies:
            paired[-1].parts += message.parts
            calls += [part for part in message.parts if type(part) is ToolCallPart]
            if message.source:  # in Responses, where a turn is several items, merging changes nothing
                request.tidied("messages.order")
        else:
            paired += _answering(calls, replies, request)
            paired.append(message)
            calls, replies = [part for part in message.parts if type(part) is ToolCallPart], []
    request.messages = paired + (_answering(calls, replies, request) if replies else [])


def _answering(calls: list[ToolCallPart], replies: list[Message], request: ChatRequest) -> list[Message]:
    parts = replies[0].parts if len(replies) == 1 else [part for message in replies for part in message.parts]
    ids = [part.call_id for part in parts if type(part) is ToolResultPart]
    if not (calls or ids):
        return replies
    called = [call.id for call in calls]
    come_first = len(parts) == len(ids) or all(isinstance(part, ToolResultPart) for part in parts[: len(ids)])
    if len(called) > 1 and len(set(called)) < len(called) and (request.rules.call_ids or not request.passes_through):
        _tell_apart(calls, parts)
        request.drop("messages.call_id")
        return _answering(calls, replies, request)
    if come_first and replies[0].parts and (called == ids or sorted(called) == sorted(ids)):
        return replies
    waiting = Counter(called)
    request.tidied("messages.order")
    results: list[Part] = []
    firsts: dict[str, ToolResultPart] = {}
    rest: list[Message] = []
    for message in replies:
        kept: list[Part] = []
        for part in message.parts:
            if not isinstance(part, ToolResultPart):
                kept.append(part)
            elif waiting[part.call_id]:
                waiting[part.call_id] -= 1
                results.append(part)
                firsts.setdefault(part.call_id, part)
            elif first := firsts.get(part.call_id):  # several tool messages make up one result
                first.content += part.content
                first.is_error |= part.is_error
                first.cache = part.cache or first.cache
            else:
                kept += [TextPart(f"The result of the tool call {part.call_id}:"), *part.content]
                kept[-1].cache = part.cache or kept[-1].cache
                request.drop("messages.result_without_call")
        if kept or not message.parts:
            message.parts = kept
            rest.append(message)
    for call in calls:
        if waiting[call.id]:
            waiting[call.id] -= 1
            results.append(ToolResultPart(call.id, [TextPart(_NO_RESULT)], name=call.name))
            request.drop("messages.call_without_result")
    if rest and rest[0].role == "user":
        rest[0].parts[:0] = results
        return rest
    return [Message("user", results), *rest] if results else rest


def _tell_apart(calls: list[ToolCallPart], replies: list[Part]) -> None:
    """Some servers give all calls of a turn one id. Only their order then says which result answers which."""
    taken = {call.id for call in calls}
    sharing: dict[str, deque[ToolCallPart]] = {}
    for call in calls:
        earlier = sharing.setdefault(call.id, deque())
        if earlier:
            call.id = f"{call.id}__{len(earlier) + 1}"
            while call.id in taken:
                call.id += "_"
            taken.add(call.id)
        earlier.append(call)
    for part in replies:
        if isinstance(part, ToolResultPart) and sharing.get(part.call_id):
            call = sharing[part.call_id].popleft()
            part.call_id, part.name = call.id, call.name


def fit_call_ids(request: ChatRequest) -> None:
    """Some providers number their calls anew in each turn, and others want no id twice."""
    rules = request.rules
    if rules.call_ids is None and rules.repeated_call_ids:
        return
    given = [call.id for call in request.given_calls]
    if all_fit(given, rules.call_ids) and (rules.repeated_call_ids or len(set(given)) == len(given)):
        return
    used: set[str] = set()
    uses: Counter[str] = Counter()
    waiting: dict[str, deque[str]] = {}  # for each of the client's ids, those of the calls that await a result
    for part in (part for message in request.messages for part in message.parts):
        if isinstance(part, ToolCallPart):
            id = _fitted_id(part.id, rules.call_ids)
            while id in used and not rules.repeated_call_ids:
                uses[part.id] += 1
                id = _fitted_id(f"{part.id}__{uses[part.id] + 1}", rules.call_ids)
            used.add(id)
            waiting.setdefault(part.id, deque()).append(id)
            if id != part.id:
                part.id = id
                request.drop("messages.call_id")
        elif isinstance(part, ToolResultPart):
            ids = waiting.get(part.call_id)
            part.call_id = ids.popleft() if ids else _fitted_id(part.call_id, rules.call_ids)


def _fitted_id(id: str, pattern: str | None) -> str:
    """Where length is no object, the substitute is the id under which Messages clients know the call."""
    if pattern is None or re.fullmatch(pattern, id):
        return id
    return fitted(pack_call_id(id) if re.fullmatch(pattern, _VERY_LONG_ID) else id, pattern)


def fit_tool_names(request: ChatRequest) -> None:
    if (pattern := request.rules.tool_names) is None:
        return
    choice = [request.tool_choice] if request.tool_choice and request.tool_choice.mode == "tool" else []
    everything: list[Tool | ToolChoice | ToolCallPart | ToolResultPart] = [*request.tools, *choice]
    everything += request.given_calls
    if all_fit({named.name for named in everything}, pattern):
        return
    parts = (part for message in request.messages for part in message.parts)
    everything += [part for part in parts if isinstance(part, ToolResultPart) and part.name]
    for named in everything:
        if (name := fitted(named.name, pattern)) != named.name:
            request.client_names[name] = named.name
            named.name = name
    request.drop("tools.name")
