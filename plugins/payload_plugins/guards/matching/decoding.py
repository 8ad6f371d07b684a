"""From a text's source to the characters that its reader sees, and from their positions back to the source."""

import re
from array import array
from typing import Literal, TypeAlias

from payload_plugins.guards.matching.pacing import Steps, blocks

# Two of Unicode's noncharacters stand for structure. Where a text has them itself, it is read with U+FFFD.
EDGE = "\ufffe"  # before a text's first character
QUOTE = "\uffff"  # a quote that opens or closes a JSON string

# plain: never JSON. arguments: JSON unless it starts otherwise. content: JSON if it starts like `{"` or `["`.
Form: TypeAlias = Literal["plain", "arguments", "content"]

_DECODED_CHARS = 16384  # between two yields
_HEX = "[0-9a-fA-F]"
_HIGH = rf"u[dD][89abAB]{_HEX}{{2}}"
_CUT_ESCAPE = rf"(?:u{_HEX}{{0,3}})?"
_RAW_SURROGATES = r"[\ud800-\udbff](?:[\udc00-\udfff]|\Z)"
_PLAIN_UNITS = re.compile(f"({_RAW_SURROGATES})")
_PAIR = rf"{_HIGH}(?:\\u[dD][c-fC-F]{_HEX}{{2}}|(?:\\{_CUT_ESCAPE})?\Z)"
_ESCAPE = rf"\\(?:[{QUOTE}\\/bfnrt]|{_PAIR}|u{_HEX}{{4}}|{_CUT_ESCAPE}\Z)"
_ESCAPES = re.compile(f"({_ESCAPE})")
_JSON_UNITS = re.compile(f"({_ESCAPE}|{_RAW_SURROGATES})")  # with two ways to begin, it searches far more slowly
_SHORT_ESCAPES = {"\\" + name: value for name, value in zip(QUOTE + "\\/bfnrt", '"\\/\b\f\n\r\t', strict=True)}
_JSON_SPACE = " \t\r\n\ufeff"


class Decoder:
    """Serves one text, piece by piece. An escape that is not valid stands for its own characters."""

    __slots__ = ("_extra", "_form", "_opened", "_passed", "_units", "is_json", "length", "undecided", "unfinished")

    def __init__(self, form: Form) -> None:
        self._form = form
        self._opened = False
        self.undecided = form != "plain"
        self.is_json = False
        self.unfinished = ""  # the start of an escape or of a surrogate pair
        self.length = 0  # of all that was decoded
        self._units = array("q")  # per character with a longer source: its position * 16 + the difference
        self._passed = 0
        self._extra = 0

    def read(self, piece: str, final: bool) -> str:
        if self.undecided:
            self._decide(piece)
        if self.unfinished:
            piece, self.unfinished = self.unfinished + piece, ""
        has_surrogate = False
        if not piece.isascii():
            piece = piece.replace(EDGE, "\ufffd").replace(QUOTE, "\ufffd")
            has_surrogate = _has_surrogate(piece)
        if self.is_json:
            piece = piece.replace('"', QUOTE)
            if has_surrogate:
                piece = self._decode(_JSON_UNITS, piece, final)
            elif "\\" in piece:
                piece = self._decode(_ESCAPES, piece, final)
        elif has_surrogate:
            piece = self._decode(_PLAIN_UNITS, piece, final)
        self.length += len(piece)
        return piece

    def whole(self, source: str) -> Steps[str]:
        pieces = []
        for block, final in blocks(source, _DECODED_CHARS):
            pieces.append(self.read(block, final))
            yield
        return "".join(pieces)

    def source_offset(self, position: int) -> int:
        """Where the decoded character at `position` starts in the source. Positions must not decrease."""
        units = self._units
        if units:
            passed, limit = self._passed, position << 4
            while passed < len(units) and units[passed] < limit:
                self._extra += units[passed] & 15
                passed += 1
            if passed * 2 >= len(units):
                del units[:passed]
                passed = 0
            self._passed = passed
        return position + self._extra

    def _decide(self, piece: str) -> None:
        """What comes before the deciding character reads the same either way, so nothing waits for it."""
        rest = piece.lstrip(_JSON_SPACE)
        if self._form == "content":
            self._opened = self._opened or rest.startswith(("{", "["))
            rest = rest.lstrip(_JSON_SPACE + "{[")
            self.is_json = self._opened and rest.startswith('"')
        else:
            self.is_json = rest.startswith(("{", "[", '"'))
        self.undecided = not rest

    def _decode(self, units: re.Pattern[str], source: str, final: bool) -> str:
        pieces = units.split(source)  # every second one is a unit
        if not (final or pieces[-1]) and len(pieces) > 1 and _may_go_on(pieces[-2]):
            self.unfinished = pieces[-2]
            del pieces[-2:]
        position, note = self.length, self._units.append
        for index in range(1, len(pieces), 2):
            unit = pieces[index]
            position += len(pieces[index - 1])
            if character := _SHORT_ESCAPES.get(unit) or _code_point(unit):
                pieces[index] = character
                note(position << 4 | len(unit) - 1)
                position += 1
            else:
                position += len(unit)
        return "".join(pieces)


def has_escapes(source: str, is_json: bool) -> bool:
    """Without any, ASCII reads as it is written, except for its quotes, which sieves and phrases do not tell apart.

    A text that need not be JSON may still be, as a tool's result often is.
    """
    return "\\" in source and (is_json or source.lstrip().startswith(("{", "[")))


def _has_surrogate(text: str) -> bool:
    try:
        text.encode("utf-16")  # several times as quick as a search
    except UnicodeEncodeError:
        return True
    return False


def _may_go_on(unit: str) -> bool:
    character = _SHORT_ESCAPES.get(unit) or _code_point(unit)
    return character is None or "\ud800" <= character < "\udc00"


def _code_point(unit: str) -> str | None:
    """The character that a `\\u` escape or a surrogate pair stands for. None if it is cut short."""
    if unit[0] != "\\":
        codes = [ord(half) for half in unit]
    elif len(unit) in (6, 12):
        codes = [int(digits, 16) for digits in unit.split("\\u")[1:]]
    else:
        return None
    if len(codes) == 2:
        return chr(0x10000 + ((codes[0] - 0xD800) << 10) + codes[1] - 0xDC00)
    return "\ufffd" if codes[0] >= ord(EDGE) else chr(codes[0])
