"""Where a body has a text in pieces: as the deltas of a stream, or as tokens.

This reads bytes, so that it serves every provider's framing and a body that was cut short, and moves nothing else.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

Span = tuple[int, int]
_MAX_DEPTH = 32  # far below any text
_IN_STRING = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
# The last three are of Claude 2, Llama and Titan on Bedrock, as LangChain's LLMInputOutputAdapter lists them.
_PIECE = re.compile(
    rb'"(content|text|delta|response|arguments|partial_json|input|thinking|reasoning|reasoning_content|refusal'
    rb'|summary|transcript|tool_plan|token|completion|generation|outputText)": ?"(%b)"' % _IN_STRING
)
_LISTS_TOKENS = re.compile(rb'"tokens": ?\[')  # as a text completion's log probabilities do
_ELEMENT = re.compile(rb'"(%b)"(\s*:\s*(\d*))?|[][{}]' % _IN_STRING)
# `context` is where Ollama's /api/generate has the token ids of the whole conversation.
_TOKEN_FIELD = re.compile(
    rb'"(?:(?:prompt_)?(?:logprobs|token_ids)|logprobsResult|context(?=": ?\[\s*\d))": ?(?=[\[{])'
)


def by_field(body: bytes) -> list[list[bytes]]:
    """The pieces under each field's name, whichever text they belong to."""
    pieces: dict[bytes, list[bytes]] = defaultdict(list)
    for name, piece in _PIECE.findall(body):
        pieces[name].append(piece)
    if _LISTS_TOKENS.search(body):
        return [*pieces.values(), *([body[start:end] for start, end in spans] for spans in spans_by_text(body))]
    return list(pieces.values())


def spans_by_field(body: bytes) -> Iterable[list[Span]]:
    spans: dict[bytes, list[Span]] = defaultdict(list)
    for found in _PIECE.finditer(body):
        spans[found[1]].append(found.span(2))
    return spans.values()


@dataclass(slots=True)
class _Container:
    name: bytes  # of the field that holds it
    indexes: list[tuple[bytes, bytes]] = field(default_factory=list)


def spans_by_text(body: bytes) -> Iterable[list[Span]]:
    """Strings are of one text if they have the same path, and the same indexes of choice, call or part along it."""
    strings: list[tuple[tuple[_Container, ...], bytes, Span]] = []
    around: tuple[_Container, ...] = ()
    name = b""
    for found in _ELEMENT.finditer(body):
        if found[2]:
            name = found[1]
            if around and name.endswith(b"index"):
                around[-1].indexes.append((name, found[3]))
        elif found[1] is not None:
            strings.append((around, name, found.span(1)))
        elif found[0] in b"[{":
            around, name = (*around[-_MAX_DEPTH:], _Container(name)), b""
        else:
            around, name = around[:-1], b""
    spans: dict[Hashable, list[Span]] = defaultdict(list)
    for around, name, span in strings:  # only now, since an index may follow its text
        # Gemini leaves out an index of 0.
        path = tuple((one.name, *sorted(index for index in one.indexes if index[1] != b"0")) for one in around)
        spans[path, name].append(span)
    return spans.values()


def without_tokens(body: bytes) -> bytes:
    """With no log probabilities or token ids."""
    kept, at = [], 0
    while found := _TOKEN_FIELD.search(body, at):
        kept += [body[at : found.end()], b"[]" if body.startswith(b"[", found.end()) else b"null"]
        at = _end_of_container(body, found.end())
    return b"".join([*kept, body[at:]])


def _end_of_container(body: bytes, start: int) -> int:
    depth = 0
    for found in _ELEMENT.finditer(body, start):
        if found[1] is None and not (depth := depth + (1 if found[0] in b"[{" else -1)):
            return found.end()
    return len(body)
