"""JSON that changes no value: orjson where it is exact, the standard library where it is not.

orjson refuses byte-order marks and lone surrogates, rounds integers beyond 64 bits, and keeps the last of
two equal keys. Each is detected cheaply and sent down the slow path.
"""

import json
import math
import re
from collections import Counter
from typing import Any, NoReturn

import orjson

# Digits become "0" and the decimal point stays, so a long integer shows as a blank and 19 zeros.
_DIGIT_SHAPE = bytes(48 if 48 <= byte <= 57 else byte if byte == 46 else 32 for byte in range(256))
_MANY_DIGITS = b"0" * 19
_LONG_INTEGER = b" " + _MANY_DIGITS
# A rounded integer is written back with an exponent, and one byte is far quicker to look for.
_EXPONENT = b"+" if b"+" in orjson.dumps(1e19) else b"e"
_ORJSON_DEPTH = 254  # the deepest that it writes; a test holds this
_SMALL_BYTES = 4096
# Converting digits to int takes quadratic time, and Python refuses more than 4,300.
_MAX_INT_DIGITS = 4000
_SURROGATE_ESCAPE = re.compile(rb"\\ud[89a-f]")


class JsonError(ValueError):
    """Says what is wrong and where, without quoting any value."""


class IllFormed(bytes):
    """What `load_checked` returns as the dump of a value that has a lone surrogate."""


class Unparsed:
    """Stands in a list for one or more of its items, which `dump_json` writes in its place."""

    __slots__ = ()

    def compact(self) -> bytes:
        """The items as `dump_json` writes them, with commas between."""
        raise NotImplementedError


class _Literal(float):
    """A number that Python cannot hold, written back as it was spelled."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return _Literal, (self.text,)


def load_json(data: bytes | str) -> Any:
    """Parses JSON, keeping every digit and lone surrogate. Raises ValueError."""
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogatepass")
    shape = data.translate(_DIGIT_SHAPE)
    # The search skips ahead only if it has no blank to look for. `in` would first try it as a number, slowly.
    if shape.find(_MANY_DIGITS) < 0 or _LONG_INTEGER not in b" " + shape:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return _load_exactly(data, strict=False)


def load_unchecked(data: bytes) -> Any:
    """The first half of `load_checked`'s work, and only of use to that. None if it cannot be done apart."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return None


def load_checked(data: bytes, max_depth: int, unchecked: Any = None) -> tuple[Any, bytes]:
    """Parses a client's JSON, refusing repeated keys, NaN and deep nesting. Also returns its `dump_json`."""
    # `replace` finds a rare byte several times faster than `count` does.
    if len(data) > _SMALL_BYTES or len(data) - len(data.replace(b"{", b"").replace(b"[", b"")) > max_depth:
        padding = _ORJSON_DEPTH - max_depth
    else:
        padding = 0
    try:
        value = padded = orjson.loads(data) if unchecked is None else unchecked
        # Wrapped in lists, the value meets orjson's own depth limit just where it passes ours. That is far
        # cheaper than walking it.
        for _ in range(padding):
            padded = [padded]
        dumped = orjson.dumps(padded)
        if padding >= 0 and len(dumped) == len(data) + 2 * padding and dumped.startswith(data, padding):
            return value, data
        canonical = dumped[padding : -padding or None]
        if padding >= 0 and _lost_nothing(data, canonical):
            return value, for_keeping(canonical)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    value = _load_exactly(data, strict=True, max_depth=max_depth)
    if _deeper_than(value, max_depth):
        raise _too_deep(max_depth)
    dumped = dump_json(value)
    return value, IllFormed(dumped) if _SURROGATE_ESCAPE.search(dumped.replace(b"\\\\", b"")) else dumped


def dump_json(value: Any) -> bytes:
    """Compact UTF-8 JSON of anything that `load_json` can return."""
    try:
        return orjson.dumps(value, _as_fragment)
    except orjson.JSONEncodeError:
        return _dump_exactly(value)


def _as_fragment(value: Any) -> orjson.Fragment:
    if isinstance(value, Unparsed):
        return orjson.Fragment(value.compact())
    raise TypeError


def for_keeping(dumped: bytes) -> bytes:
    """orjson leaves kilobytes unused behind even the shortest result, which would add up over open streams."""
    return memoryview(dumped).tobytes() if len(dumped) < _SMALL_BYTES * 4 else dumped


def repeats_a_key(data: bytes, value: Any) -> bool:
    """Whether the JSON `data` holds a member that its parsed `value` lacks. Each takes two quotes with it."""
    dumped = dump_json(value)
    return dumped != data and data.count(b'"') + data.count(b"\\u0022") > dumped.count(b'"')


def _lost_nothing(data: bytes, canonical: bytes) -> bool:
    # A dropped duplicate takes at least two quotes with it. Only \u0022 could put quotes back.
    return (
        data.count(b'"') == canonical.count(b'"')
        and b"\\u0022" not in data
        and (canonical.find(_EXPONENT) < 0 or _LONG_INTEGER not in data.translate(_DIGIT_SHAPE))
    )


def _load_exactly(data: bytes, *, strict: bool, max_depth: int | None = None) -> Any:
    try:
        return json.loads(
            data,
            object_pairs_hook=_unique_keys if strict else None,
            parse_int=lambda text: int(text) if len(text) <= _MAX_INT_DIGITS else _Literal(text),
            parse_float=_finite_or_literal,
            parse_constant=_refuse_constant if strict else _Literal,
        )
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        raise JsonError(f"{problem} at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError as error:
        raise JsonError(f"invalid {error.encoding.upper()} at byte {error.start}") from None
    except RecursionError:
        raise (_too_deep(max_depth) if max_depth else JsonError("nested too deeply")) from None


def _finite_or_literal(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _Literal(text)


def _refuse_constant(name: str) -> NoReturn:
    raise JsonError(f"{name} is not a JSON value")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise JsonError(f"the key {json.dumps(key[:64])} is repeated")
    return members


def _too_deep(max_depth: int) -> JsonError:
    return JsonError(f"nested deeper than --max-json-depth ({max_depth})")


def _deeper_than(value: Any, max_depth: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        if not level:
            return False
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def _dump_exactly(value: Any) -> bytes:
    """Each piece is copied at once: a list of them would keep the kilobytes that orjson leaves behind each."""
    if isinstance(value, _Literal):
        return value.text.encode()
    if isinstance(value, dict):
        members = bytearray()
        for key, item in value.items():
            members += b"%b:%b," % (_dump_key(key), _dump_exactly(item))
        return b"{" + members[:-1] + b"}"
    if isinstance(value, list | tuple):
        items = bytearray()
        for item in value:
            items += _dump_exactly(item)
            items += b","
        return b"[" + items[:-1] + b"]"
    try:
        return orjson.dumps(value, _as_fragment)
    except orjson.JSONEncodeError:
        # backslashreplace spells a lone surrogate exactly as JSON does.
        return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


def _dump_key(key: Any) -> bytes:
    return _dump_exactly(key if isinstance(key, str) else _dump_exactly(key).decode())
