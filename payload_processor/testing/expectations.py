"""Holding a result against what its case expects."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.messages.headers import Headers
from payload_processor.testing.case_format import Expected, ExpectedMessage, Rejection
from payload_processor.testing.cuts import diff_lines
from payload_processor.testing.mcp import listed_tools
from payload_processor.testing.result import Result


def mismatches(expected: Expected, result: Result) -> list[str]:
    found = [*_check_upstream(expected, result), *_check_attempts(expected, result), *_check_ending(expected, result)]
    found += _check_http_calls(expected, result)
    given = expected.model_fields_set
    if not result.status and (of_reply := given - {"profile", "upstream", "attempts", "http_calls", "metadata"}):
        return [*found, f"{min(of_reply)} is about the client's reply, but this case gives no backend to send one"]
    calls = [{"name": call.name, "arguments": _json_or_text(call.arguments)} for call in result.tool_calls]
    actual = {
        "profile": result.profile,
        "status": result.status or None,
        "text": result.text,
        "finish_reason": result.reply.finish_reason,
        "tool_calls": calls,
        "tools": listed_tools(result.messages) if "tools" in given else None,
    }
    wanted = expected.model_dump()
    for name, value in actual.items():
        if name in given:
            found += _compare(str(Expected.model_fields[name].alias), wanted[name], value)
    if "messages" in given:
        found += _compare_part("messages", expected.messages, result.messages)
    if "usage" in given:
        counts = expected.usage and expected.usage.model_dump(exclude_unset=True)
        found += _compare_part("usage", counts, result.usage and asdict(result.usage))
    found += _compare_part("metadata", expected.metadata, result.metadata)
    return [*found, *_check_message("", expected, result.headers, result.body, result.raw)]


def _json_or_text(text: str) -> Any:
    try:
        return load_json(text)
    except ValueError:
        return text


def _check_upstream(expected: Expected, result: Result) -> Iterator[str]:
    wanted, upstream = expected.upstream, result.upstream
    if wanted is None:
        if "upstream" in expected.model_fields_set and upstream is not None:
            yield "upstream: expected no request, but one went to the backend"
    elif upstream is None:
        yield f"upstream: no request went to the backend; the client got {result.status}"
    else:
        if wanted.path is not None:
            yield from _compare("upstream.path", wanted.path, upstream.path)
        yield from _check_message("upstream.", wanted, upstream.headers, upstream.body, upstream.raw)


def _check_attempts(expected: Expected, result: Result) -> Iterator[str]:
    if expected.attempts is not None:
        wanted = [{"backend": a} if isinstance(a, str) else a.model_dump(exclude_unset=True) for a in expected.attempts]
        yield from _compare_part("attempts", wanted, [asdict(attempt) for attempt in result.attempts])


def _check_http_calls(expected: Expected, result: Result) -> Iterator[str]:
    if expected.http_calls is None:
        return
    if len(expected.http_calls) != len(result.http_calls):
        yield f"httpCalls: expected {len(expected.http_calls)}, but plugins made {len(result.http_calls)}"
    for position, (wanted, call) in enumerate(zip(expected.http_calls, result.http_calls, strict=False)):
        label = f"httpCalls[{position}]."
        if wanted.method is not None:
            yield from _compare(f"{label}method", wanted.method.upper(), call.method)
        if wanted.url is not None:
            yield from _compare(f"{label}url", wanted.url, call.url)
        yield from _check_message(
            label, wanted, call.headers, _json_or_text(call.raw.decode(errors="replace")), call.raw
        )


def _check_ending(expected: Expected, result: Result) -> Iterator[str]:
    """An error fails any case that does not expect one."""
    rejection = expected.rejected or (Rejection(message=expected.error) if expected.error is not None else None)
    error = "the response was aborted" if result.aborted else result.error
    if rejection is None:
        if error is not None and (expected.status or 0) < 400:
            yield f"the client got an error ({result.status}): {error}"
    elif error is None:
        yield "expected an error, but the client got none"
    else:
        if expected.rejected is not None and result.outcome.kind != "rejected":
            yield f"expected a rejection, but the request {result.outcome.kind}: {error}"
        if rejection.message not in error:
            yield "\n".join(["error message:", *diff_lines(rejection.message, error, "expected to contain", "actual")])
        # In mid-stream the status has left, and only the hook's own record tells what it would have been.
        raised = next((getattr(c.error, "status", None) for c in result.changes if c.error), None)
        if rejection.status is not None:
            yield from _compare("rejected.status", rejection.status, result.status if result.status >= 400 else raised)


def _check_message(prefix: str, expected: ExpectedMessage, headers: Headers, body: Any, raw: bytes) -> Iterator[str]:
    text = raw.decode(errors="replace")
    for name, value in expected.headers.items():
        yield from _compare(f"{prefix}headers.{name}", value, headers.get(name))
    if isinstance(expected.body, str):
        yield from _compare(f"{prefix}body", expected.body, text)
    elif expected.body is not None:
        yield from _compare_part(f"{prefix}body", expected.body, body)
    # Also in the JSON as we would spell it, since the sender may have escaped what we look for.
    spellings = [text, json.dumps(body, ensure_ascii=False)] if body is not None else [text]
    for wanted in expected.contains:
        if not any(wanted in spelling for spelling in spellings):
            yield f"{prefix}contains: {wanted!r} is not in {text[:600]}"
    for unwanted in expected.lacks:
        if any(unwanted in spelling for spelling in spellings):
            yield f"{prefix}lacks: {unwanted!r} is in {text[:600]}"


def _compare_part(path: str, expected: Any, actual: Any) -> Iterator[str]:
    """Fields that the case leaves out may have any value, and null stands for absent too."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from _compare_part(f"{path}.{key}", value, actual.get(key))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for position, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _compare_part(f"{path}[{position}]", *pair)
    else:
        yield from _compare(path, expected, actual)


def _compare(path: str, expected: Any, actual: Any) -> Iterator[str]:
    if not _same(expected, actual):
        yield "\n".join([f"{path}:", *diff_lines(_spelled(expected), _spelled(actual), "expected", "actual")])


def _same(one: Any, other: Any) -> bool:
    """As ==, except that true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _spelled(value: Any) -> str:
    if isinstance(value, str) and "\n" in value.strip():
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 100 else json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)
