"""The raw text of a custom tool's call, from a model that was offered the tool as a function of one string."""

import json
import re

from payload_processor.api.encoding.jsoncodec import load_json

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
_MAX_OPENING_CHARS = 64
_HIGH = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
_STRING_BODY = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_ESCAPE = re.compile(rf"{_HIGH}\\u[dD][c-fC-F][0-9a-fA-F]{{2}}|\\u[0-9a-fA-F]{{4}}|\\.", re.DOTALL)
_UNFINISHED_ESCAPE = re.compile(rf"(?:{_HIGH})?(?:\\(?:u[0-9a-fA-F]{{0,3}})?)?")


class CustomInput:
    """Serves one call. The string in `{"input": "..."}` is given out as it arrives, and anything else at the end."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._held_chars = 0
        self._opened = self._closed = False

    def add(self, arguments: str) -> str:
        if self._closed:
            return ""
        self._held.append(arguments)
        if self._opened:
            return self._unescaped("".join(self._held))
        if self._held_chars < _MAX_OPENING_CHARS and (opening := _OPENING.match(source := "".join(self._held))):
            self._opened = True
            return self._unescaped(source[opening.end() :])
        self._held_chars += len(arguments)
        return ""

    def end(self) -> str:
        if self._opened:
            return ""
        source = "".join(self._held)
        try:
            value = load_json(source)
        except ValueError:
            return source
        if isinstance(value, dict) and len(value) <= 1:  # the model gave the argument a name of its own, or none
            value = next(iter(value.values()), "")
        elif isinstance(value, dict):
            value = value.get("input")
        return value if isinstance(value, str) else source

    def _unescaped(self, source: str) -> str:
        body = _STRING_BODY.match(source)
        assert body is not None  # it may be empty
        end = body.end()
        self._closed = source[end : end + 1] == '"'
        if not self._closed:
            starts = (escape.start() for escape in _ESCAPE.finditer(source, 0, end))
            end = next((start for start in starts if _UNFINISHED_ESCAPE.fullmatch(source, start)), end)
        self._held = [source[end:]]
        return _ESCAPE.sub(_character, source[:end])


def _character(escape: re.Match[str]) -> str:
    try:
        return str(json.loads(f'"{escape[0]}"'))
    except ValueError:
        return escape[0]  # such as \d in a regular expression, which the model meant as it stands
