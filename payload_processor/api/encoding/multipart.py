"""The text fields of a multipart form. Parts that no plugin edits keep their exact bytes."""

from dataclasses import dataclass
from email.message import Message as MimeHeaders
from email.parser import BytesHeaderParser
from email.utils import collapse_rfc2231_value
from typing import Any

from payload_processor.api.encoding.jsoncodec import dump_json

MAX_PARTS = 1000
MAX_PART_HEADER_BYTES = 8192


class FormError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class _Part:
    start: int  # of its headers, with the line end that precedes them
    content: int
    end: int
    name: str | None  # None for a file


class Form:
    """A parsed form. A repeated field is a list, so that plugins see every value that the backend may."""

    def __init__(self, content_type: str, data: bytes) -> None:
        header = MimeHeaders()
        header["content-type"] = content_type
        boundary = _only_parameter(header, "content-type", "boundary")
        if not boundary:
            raise FormError("its content-type names no boundary")
        self._data = data
        self._delimiter = b"--" + boundary.encode()
        self._parts = self._split()

    def fields(self) -> dict[str, Any]:
        return {name: texts[0] if len(texts) == 1 else texts for name, texts in self._texts().items()}

    def files(self) -> list[bytes]:
        return [self._data[part.content : part.end] for part in self._parts if part.name is None]

    def encode(self, fields: dict[str, Any]) -> bytes:
        """The form with its text fields replaced by `fields`."""
        remaining = {
            name: [_field_bytes(item) for item in (value if isinstance(value, list) else [value])]
            for name, value in fields.items()
        }
        parts = []
        for part in self._parts:
            if part.name is None:
                parts.append(self._data[part.start : part.end])
            elif remaining.get(part.name):
                parts.append(self._data[part.start : part.content] + remaining[part.name].pop(0))
        for name, values in remaining.items():
            quoted = name.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
            head = f'\r\nContent-Disposition: form-data; name="{quoted}"\r\n\r\n'.encode()
            parts += [head + value for value in values]
        if any(b"\n" + self._delimiter in part for part in parts):
            raise FormError("a field holds the form's boundary")
        return b"".join(self._delimiter + part + b"\r\n" for part in parts) + self._delimiter + b"--\r\n"

    def _texts(self) -> dict[str, list[str]]:
        texts: dict[str, list[str]] = {}
        for part in self._parts:
            if part.name is not None:
                try:
                    texts.setdefault(part.name, []).append(self._data[part.content : part.end].decode())
                except UnicodeDecodeError:
                    raise FormError(f"the field {part.name[:64]!r} is not UTF-8") from None
        return texts

    def _split(self) -> list[_Part]:
        data, delimiter = self._data, self._delimiter
        position = data.find(delimiter)
        if position < 0:
            raise FormError("its boundary never appears")
        parts: list[_Part] = []
        while True:
            start = position + len(delimiter)
            if data.startswith(b"--", start):
                if delimiter in data[start:]:
                    raise FormError("a part follows its closing boundary")
                return parts
            # Some backends also split at a bare line feed, so a part must not hide behind one.
            position = data.find(b"\n" + delimiter, start) + 1
            if not position:
                raise FormError("it has no closing boundary")
            if not data.startswith(b"\r\n", start) or data[position - 2] != ord("\r"):
                raise FormError("a boundary is not set between CRLF line ends")
            if len(parts) == MAX_PARTS:
                raise FormError(f"it has more than {MAX_PARTS} parts")
            parts.append(self._read_part(start, position - 2))

    def _read_part(self, start: int, end: int) -> _Part:
        blank = self._data.find(b"\r\n\r\n", start, min(end + 2, start + MAX_PART_HEADER_BYTES))
        if blank < 0:
            raise FormError(f"a part's headers do not end within {MAX_PART_HEADER_BYTES} bytes")
        headers = BytesHeaderParser().parsebytes(self._data[start + 2 : blank])
        name = _only_parameter(headers, "content-disposition", "name")
        is_file = _only_parameter(headers, "content-disposition", "filename")
        return _Part(start, blank + 4, end, None if is_file else name)


def _only_parameter(headers: MimeHeaders, header: str, name: str) -> str | None:
    values = [value for key, value in headers.get_params([], header) if key.lower() == name]
    if name != "filename" and (len(values) > 1 or len(headers.get_all(header, [])) > 1):
        raise FormError(f"{header} gives more than one {name}")
    return collapse_rfc2231_value(values[0]) if values else None


def _field_bytes(value: Any) -> bytes:
    return value.encode("utf-8", "replace") if isinstance(value, str) else dump_json(value)
