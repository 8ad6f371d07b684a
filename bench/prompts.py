"""Large requests, as agents and their tools make them. Each takes a number, and gives other text for each number."""

import base64
import random
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import orjson

from bench.traffic import CLAUDE, MODEL, PROSE, Script

KB = 1024
MB = 1024 * KB
Lines = Callable[[random.Random], Iterator[str]]
_TURN_CHARS = 4 * KB


def prose(chance: random.Random) -> Iterator[str]:
    words = PROSE.split()
    while True:
        yield " ".join(chance.choices(words, k=60)) + "\n"


@cache
def _python_sources() -> list[str]:
    return [file.read_text("utf-8") for file in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))]


def code(chance: random.Random) -> Iterator[str]:
    """Passages of Python's standard library, with numbered lines as an agent's tool shows them."""
    while True:
        lines = chance.choice(_python_sources()).splitlines()
        start, first_number = chance.randrange(len(lines)), chance.randrange(1, 2000)
        yield "".join(f"{number}\t{line}\n" for number, line in enumerate(lines[start : start + 40], first_number))


def base64_text(chance: random.Random) -> Iterator[str]:
    while True:
        yield base64.b64encode(chance.randbytes(3000)).decode()


def access_log(chance: random.Random) -> Iterator[str]:
    visitors = [".".join(str(chance.randrange(1, 255)) for _ in range(4)) for _ in range(500)]
    for second in count():
        time = f"04/Mar/2025:{second // 3600 % 24:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
        request = f"GET /api/orders/{chance.randrange(10**6)}?page={chance.randrange(30)} HTTP/1.1"
        agent = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
        yield f'{chance.choice(visitors)} - - [{time}] "{request}" 200 {chance.randrange(50_000)} "-" "{agent}"\n'


def spaced_digits(chance: random.Random) -> Iterator[str]:
    while True:
        yield " ".join(str(chance.randrange(10 ** chance.randint(1, 4))) for _ in range(20)) + "\n"


def text_of(lines: Lines, size: int, number: int) -> str:
    pieces, length, source = [], 0, lines(random.Random(number))
    while length < size:
        pieces.append(next(source))
        length += len(pieces[-1])
    return "".join(pieces)[:size]


def _chat(script: Script, model: str, contents: list[Any]) -> bytes:
    turns = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(contents)]
    messages = [{"role": "system", "content": str(script)}, *turns]
    return orjson.dumps({"model": model, "messages": messages, "max_tokens": script.tokens})


def _turns(size: int, number: int) -> list[str]:
    """An odd number of them, so that the user speaks last."""
    text = text_of(prose, size + _TURN_CHARS, number)
    return [text[start : start + _TURN_CHARS] for start in range(0, len(text), _TURN_CHARS)]


def document(lines: Lines, script: Script, number: int) -> bytes:
    return _chat(script, MODEL, [text_of(lines, MB, number)])


def next_turn(script: Script, number: int) -> bytes:
    """Always the same megabyte of history, and then 2 KB that are new."""
    return _chat(script, MODEL, [*_turns(MB, -1), text_of(prose, KB, number), text_of(code, KB, number)])


def long_conversation(script: Script, number: int) -> bytes:
    return _chat(script, CLAUDE, _turns(10 * MB, number))


def large_image(script: Script, number: int) -> bytes:
    url = "data:image/png;base64," + base64.b64encode(random.Random(number).randbytes(15 * MB)).decode()
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    return _chat(script, CLAUDE, [parts])


def agent_request(script: Script, number: int) -> bytes:
    """A Responses request of 50 KB: instructions, 20 tools, and ten calls with their output."""

    def tool(index: int) -> dict[str, Any]:
        kinds = {"path": "string", "pattern": "string", "limit": "integer", "recursive": "boolean"}
        fields = {name: {"type": kind, "description": text_of(prose, 80, index)} for name, kind in kinds.items()}
        schema = {"type": "object", "properties": fields, "required": ["path"], "additionalProperties": False}
        about = text_of(prose, 400, index)
        return {
            "type": "function",
            "name": f"tool_{index}",
            "description": about,
            "parameters": schema,
            "strict": False,
        }

    items: list[dict[str, Any]] = [{"role": "user", "content": [{"type": "input_text", "text": str(script)}]}]
    for index in range(10):
        call_id, arguments = f"call_{index:024}", f'{{"path": "src/module_{index}.py", "limit": 40}}'
        items.append({"type": "function_call", "call_id": call_id, "name": f"tool_{index}", "arguments": arguments})
        items.append(
            {"type": "function_call_output", "call_id": call_id, "output": text_of(code, 1500, number + index)}
        )
    settings = {"max_output_tokens": script.tokens, "store": False, "tool_choice": "auto", "parallel_tool_calls": True}
    request = {"instructions": text_of(prose, 10 * KB, 0), "input": items, "tools": [tool(i) for i in range(20)]}
    return orjson.dumps({"model": CLAUDE, **request, **settings})
