"""Text files that a request carries in base64 or in a `data:` URL."""

import re
from base64 import b64decode, b64encode
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_from_bytes, unquote_to_bytes

from payload_processor.api.content.dialect import Text

_DATA_URL = re.compile(r"\s*data:([^,]{0,256}?)(;\s*base64)?\s*,", re.IGNORECASE)
_BINARY_TYPE = re.compile(r"\s*(?:(?:image|audio|video|font)/(?!svg)|application/pdf)", re.IGNORECASE)
_TYPE_FIELDS = ("media_type", "mime_type", "mimeType")
_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/=_-]+")
_SNIFFED_BYTES = 1024
_UTF16 = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}


class Attachment(Text):
    """Its value is the file's text. Bytes that are no character stay as they are through an edit."""

    __slots__ = ("_codec", "_is_base64", "_prefix", "_text")

    def __init__(
        self, holder: Any, key: str | int, role: str, on_edit: Callable[[], None] | None, prefix: str, data: bytes
    ) -> None:
        super().__init__(holder, key, role, "text", on_edit)
        self._prefix = prefix
        self._is_base64 = not prefix or "base64" in prefix.rpartition(";")[2].lower()
        is_utf16 = data[:2] in _UTF16 and not len(data) % 2
        self._codec = (_UTF16[data[:2]], "surrogatepass") if is_utf16 else ("utf-8", "surrogateescape")
        self._text = data.decode(*self._codec)

    @property
    def value(self) -> str:
        return self._text

    @value.setter
    def value(self, text: str) -> None:
        if text != self._text:
            self._text, data = text, text.encode(*self._codec)
            self.holder[self.key] = self._prefix + (
                b64encode(data).decode() if self._is_base64 else quote_from_bytes(data)
            )
            if self._on_edit:
                self._on_edit()


def attachment_at(item: Any, name: str | int, role: str, on_edit: Callable[[], None] | None) -> list[Text]:
    """The text in a field that holds a file or says where one is. Empty for any other kind of file."""
    value = item[name]
    if url := _DATA_URL.match(value):
        prefix, media_type, is_base64 = url[0], url[1], bool(url[2])
    else:
        prefix, media_type, is_base64 = "", next((str(item[key]) for key in _TYPE_FIELDS if item.get(key)), ""), True
        if not (name in ("file_data", "blob") or (name == "data" and (media_type or item.get("type") == "base64"))):
            return []
    if _BINARY_TYPE.match(media_type):
        return []
    payload = value[len(prefix) :].encode(errors="replace")
    data = unquote_to_bytes(payload) if prefix else payload
    if is_base64:
        data = _decoded(data.decode(errors="replace"))
    is_binary = data.startswith(b"%PDF-") or (b"\0" in data[:_SNIFFED_BYTES] and data[:2] not in _UTF16)
    if not data or (is_binary and not media_type.lower().startswith("text/")):
        return []
    return [Attachment(item, name, role, on_edit, prefix, data)]


def _decoded(base64: str) -> bytes:
    """As much as the most forgiving backend would read: either alphabet, with padding anywhere or nowhere."""
    runs = filter(None, _NOT_BASE64.sub("", base64).split("="))
    return b"".join(b64decode(run[: len(run) - (len(run) % 4 == 1)] + "==", b"-_") for run in runs)
