"""A bounded memory of the texts in which a guard found nothing. Agents send their whole history on every turn."""

import hashlib

MIN_CHARS = 512  # a shorter text is scanned about as quickly as it is looked up
_GENERATION_SIZE = 16384  # digests; two generations take about 3 MB


class CleanTexts:
    """Serves all requests of one guard, whose rules never change. It keeps digests, never text."""

    def __init__(self) -> None:
        self._recent: set[bytes] = set()
        self._older: set[bytes] = set()

    def add(self, key: bytes) -> None:
        if len(self._recent) >= _GENERATION_SIZE:
            self._older, self._recent = self._recent, set()
        self._recent.add(key)

    def has(self, key: bytes) -> bool:
        if key in self._older:
            self.add(key)
        return key in self._recent


def key_of(asker: str, text: str, is_json: bool) -> bytes:
    """Each asker has keys of its own, or a quick reply would show what another has sent."""
    digest = hashlib.sha256(ascii((asker, is_json)).encode())
    digest.update(text.encode("utf-8", "surrogatepass"))
    return digest.digest()
