"""Markers for Claude's prompt cache, for clients whose API has none.

Reading costs a tenth and writing a quarter extra, so only what is likely to be sent again is marked.
"""

from collections.abc import Iterable
from itertools import accumulate

from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.fitting.turns import leading_count
from payload_plugins.translate.neutral import GAP, ChatRequest, Message, ReasoningPart, TextPart, ToolResultPart
from payload_processor import dump_json

_MARKER = {"type": "ephemeral"}
_LONG_CHARS = 4096  # about the 1,024 tokens below which nothing is cached
_WITH_TEXT = (TextPart, ToolResultPart)


def mark_for_caching(request: ChatRequest) -> None:
    """At most three: after the system prompt, where the previous request ended, and at the end."""
    if request.api is Api.MESSAGES or "cache_control" in request.extra:
        return
    messages, tools = request.messages, request.tools
    first = leading_count(messages)
    reply = _latest_reply(messages, first)
    # Tools show an agent, and a reply a conversation. Either alone counts only in a long request.
    goes_on = bool(tools and reply) or (bool(tools or reply) and (_is_long(messages) or _are_long(request)))
    if reply and not goes_on:
        request.reach.append(len(messages))  # any further turn may make it long
    if not (goes_on or _is_long(messages[:first])) or request.cache_markers:
        return
    if not _mark(messages[:first]) and tools:
        tools[-1].cache = _MARKER
    if goes_on:
        # Claude looks for an earlier entry only in the 20 blocks before a marker, and a round of calls can have more.
        _mark(messages[max(first, reply - 1) : reply])
        _mark(messages[-1:])


def _latest_reply(messages: list[Message], first: int) -> int:
    """Its place between the first turn and the last, or 0."""
    for at in range(len(messages) - 2, first, -1):
        if messages[at].role == "assistant":
            return at
    return 0


def _mark(messages: list[Message]) -> bool:
    for part in reversed(messages[-1].parts) if messages else ():
        if not isinstance(part, ReasoningPart) and not (isinstance(part, TextPart) and not part.text.strip()):
            part.cache = _MARKER
            return True
    return False


def _is_long(messages: Iterable[Message]) -> bool:
    size = 0
    for message in messages:
        for part in message.parts:
            if isinstance(part, _WITH_TEXT) and (text := part.text) != GAP:
                size += len(text)
        if size >= _LONG_CHARS:
            return True
    return False


def _are_long(request: ChatRequest) -> bool:
    if not request.tools:
        return False
    sizes = (len(tool.description) + len(dump_json(tool.parameters)) for tool in request.tools)
    return any(total >= _LONG_CHARS for total in accumulate(sizes))
