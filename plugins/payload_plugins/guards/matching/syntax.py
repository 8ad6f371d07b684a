"""Python's regular expressions, read into the part of the language that an automaton can run.

The parser is the standard library's own, so a pattern and its character classes mean what they mean to `re`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator

MAX_HELD_CHARS = 1024
MAX_PATTERN_SIZE = 10_000
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_POSIX_CLASS = re.compile(
    r"(?<!\\)\[:\^?(?:alnum|alpha|blank|cntrl|x?digit|graph|lower|print|punct|space|upper|word):]"
)
_UNSUPPORTED = {
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}


@dataclass(frozen=True)
class CharClass:
    identity: str
    matches: Callable[[str], object] = field(compare=False)
    may_be_wide: bool = field(compare=False)  # false only if it has no character beyond Latin-1


@dataclass(frozen=True)
class Look:
    """A condition on the characters around a position. `boundary` holds if exactly one of the two is in `chars`."""

    side: Literal["before", "after", "boundary"]
    chars: CharClass | None
    or_edge: bool = False
    negated: bool = False


@dataclass(frozen=True)
class Repeat:
    item: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Chain:
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    items: tuple["Node", ...]


Node: TypeAlias = CharClass | Look | Repeat | Chain | Choice


def parse(pattern: str) -> Node:
    """Raises ValueError, with what to change."""
    try:
        parsed = _parser.parse(pattern)
        node = _chain(parsed, parsed.state.flags)
        size = _size(node)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    except RecursionError:
        raise ValueError("the pattern is nested too deeply") from None
    if parsed.getwidth()[0] == 0:
        raise ValueError("the pattern can match without any character; make it need at least one")
    if size > MAX_PATTERN_SIZE:
        raise ValueError(f"with its repeats written out, the pattern has more than {MAX_PATTERN_SIZE} characters")
    return node


def _as_meant(pattern: str) -> str:
    """Catches the spellings that would load and then never match."""
    if "\b" in pattern:
        raise ValueError(r"in double quotes \b is a backspace; put the pattern in single quotes, or write \\b")
    if posix := _POSIX_CLASS.search(pattern):
        raise ValueError(rf"Python's syntax has no {posix[0]}; use a range such as [A-Za-z], or \d, \s or \w")
    pattern = pattern.rstrip("\r\n")  # YAML's block scalars end with a line break that nobody means
    parse(pattern)
    return pattern


Pattern = Annotated[str, AfterValidator(_as_meant)]


def check_hold_back(node: Node, where: str) -> None:
    longest = _longest(node)
    if longest > MAX_HELD_CHARS:
        length = "any number of" if longest == inf else f"{longest:.0f}"
        raise ValueError(
            f"{where} cannot be enforced on a stream: a match could be {length} characters long, and the hold-back "
            f"is at most {MAX_HELD_CHARS}. Bound each repeat, as in {{0,100}} for * and {{1,100}} for +, "
            "or use the pattern with directions: [request]"
        )


def without_optional_end(node: Node) -> Node:
    """A pattern that matches at the same places, as early as it can: `key-\\d+` becomes `key-\\d`."""
    match node:
        case Chain(items):
            while items:
                last = without_optional_end(items[-1])
                if last != Chain(()):
                    return Chain((*items[:-1], last))
                items = items[:-1]
            return Chain(())
        case Choice(items):
            return Choice(tuple(without_optional_end(item) for item in items))
        case Repeat(item, least):
            if least == 0:
                return Chain(())
            return Chain((Repeat(item, least - 1, least - 1), without_optional_end(item)))
    return node


def classes_in(regex: re.Pattern[str]) -> Iterator[CharClass]:
    """Those of an expression that is made only of characters, lookarounds and alternatives."""
    pending = list(_parser.parse(regex.pattern, regex.flags))
    while pending:
        operator, argument = pending.pop()
        if (name := str(operator)) in _ONE_CHARACTER:
            yield _char_class(operator, argument, regex.flags)
        elif name == "BRANCH":
            pending += [item for branch in argument[1] for item in branch]
        elif name in ("ASSERT", "ASSERT_NOT"):
            pending += argument[1]
        else:
            raise ValueError(f"{name} cannot be part of a condition")


def _longest(node: Node) -> float:
    match node:
        case Chain(items):
            return sum(map(_longest, items))
        case Choice(items):
            return max(map(_longest, items))
        case Repeat(item, _, most):
            each = _longest(item)
            return 0 if each == 0 or most == 0 else each * (most or inf)
    return isinstance(node, CharClass)


def _size(node: Node) -> int:
    match node:
        case Chain(items) | Choice(items):
            return sum(map(_size, items)) or 1
        case Repeat(item, least, most):
            return _size(item) * max(most or least, 1)
    return 1


def _chain(parsed: Any, flags: int) -> Node:
    items = tuple(_node(operator, argument, flags) for operator, argument in parsed)
    return items[0] if len(items) == 1 else Chain(items)


def _node(operator: Any, argument: Any, flags: int) -> Node:
    name = str(operator)
    if name in _ONE_CHARACTER:
        return _char_class(operator, argument, flags)
    if name == "BRANCH":
        return Choice(tuple(_chain(branch, flags) for branch in argument[1]))
    if name == "SUBPATTERN":
        _, added, removed, inner = argument
        kept = flags & ~(re.ASCII | re.UNICODE) if added & (re.ASCII | re.UNICODE) else flags
        return _chain(inner, (kept | added) & ~removed)
    if name in ("MAX_REPEAT", "MIN_REPEAT"):
        least, most, inner = argument
        return Repeat(_chain(inner, flags), least, None if most is _parser.MAXREPEAT else most)
    if name == "AT":
        return _anchor(str(argument), flags)
    if name in ("ASSERT", "ASSERT_NOT"):
        chars = _chain(argument[1], flags)
        if not isinstance(chars, CharClass):
            raise ValueError(r"a lookahead or lookbehind may hold only one character or class, as in (?!\d)")
        return Look("after" if argument[0] > 0 else "before", chars, negated=name == "ASSERT_NOT")
    raise ValueError(f"{_UNSUPPORTED.get(name, name)} is not supported, since matching must take linear time")


def _anchor(name: str, flags: int) -> Look:
    newline, word = (_char_class(operator, argument, flags) for operator, argument in _parser.parse(r"\n\w"))
    boundary = Look("boundary", word)
    return {
        "AT_BEGINNING": Look("before", newline if flags & re.MULTILINE else None, or_edge=True),
        "AT_BEGINNING_STRING": Look("before", None, or_edge=True),
        "AT_END": Look("after", newline, or_edge=True),  # a stream cannot tell which newline is the last
        "AT_END_STRING": Look("after", None, or_edge=True),
        "AT_BOUNDARY": boundary,
        "AT_NON_BOUNDARY": replace(boundary, negated=True),
    }[name]


def _char_class(operator: Any, argument: Any, flags: int) -> CharClass:
    alone = _parser.SubPattern(_parser.State(), [(operator, argument)])
    is_narrow = not flags & re.IGNORECASE and _is_narrow(str(operator), argument)  # the Kelvin sign is a capital k
    return CharClass(f"{operator} {argument} {int(flags)}", _compiler.compile(alone, int(flags)).match, not is_narrow)


def _is_narrow(name: str, argument: Any) -> bool:
    if name == "IN":
        return all(_is_narrow(str(operator), inner) for operator, inner in argument)
    return bool((name == "LITERAL" and argument < 256) or (name == "RANGE" and argument[1] < 256))
