"""The values behind the placeholders in turns that only the provider still has."""

import hmac
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from payload_plugins.common.expiring_table import ExpiringTable
from payload_plugins.common.siv import Siv
from payload_plugins.guards.pii.placeholders import DIGEST_CHARS
from payload_processor import InferenceRequest, PluginContext, Reject
from payload_processor.internal import skim

FILE = "masked-values-1.sqlite"


def leaves_history(request: InferenceRequest) -> bool:
    """Whether a later request may refer to this one, and not repeat it."""
    body = skim(request)
    return request.dialect.operation == "compaction" or (
        request.dialect.generates and (body.get("store") is not False or bool(body.get("conversation")))
    )


def continues_history(request: InferenceRequest) -> bool:
    body = skim(request, _stands_for_history)
    if body.get("previous_response_id") or body.get("conversation"):
        return True
    items = body.get("input")
    return isinstance(items, list) and any(map(_stands_for_history, items))


def _stands_for_history(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in ("compaction", "item_reference")


class EarlierValues:
    """Each value is encrypted, and is found only with its placeholder and for whoever sent it."""

    def __init__(self, context: PluginContext, key: Callable[[], bytes | None]) -> None:
        self._key = key
        self.table = ExpiringTable(context, FILE, table="masked", column="sealed", name_bytes=16, holds="masked values")

    async def keep(self, asker: str, originals: Mapping[str, str]) -> None:
        await self.table.keep(self._owner(asker), self._sealed(asker, originals))

    def catch_up(self, asker: str) -> Awaitable[None] | None:
        return self.table.catch_up(self._owner(asker))

    def find(self, asker: str, placeholder: str) -> str | None:
        name, cipher = self._secrets(asker, placeholder)
        sealed = self.table.find(name)
        return cipher.decrypt(sealed, None).decode("utf-8", "surrogatepass") if sealed else None

    def _owner(self, asker: str) -> bytes:
        return hmac.digest(self._key() or b"", ascii(("owner", asker)).encode(), "sha256")[:16]

    def _sealed(self, asker: str, originals: Mapping[str, str]) -> Iterator[tuple[bytes, bytes]]:
        for placeholder, value in originals.items():
            name, cipher = self._secrets(asker, placeholder)
            yield name, cipher.encrypt(value.encode("utf-8", "surrogatepass"), None)

    def _secrets(self, asker: str, placeholder: str) -> tuple[bytes, Siv]:
        digest = hmac.digest(self._key() or b"", ascii(("kept", asker, placeholder)).encode(), "sha512")
        return digest[:16], Siv(digest[32:])


class WithEarlier(Mapping[str, str]):
    """A request's own values, and any earlier one. A placeholder of which nothing is known must not land in a file."""

    def __init__(self, own: dict[str, str], find: Callable[[str], str | None], request: bytes) -> None:
        self._own = own
        self._find = find
        self._request = request

    def __contains__(self, placeholder: object) -> bool:
        return True

    def __getitem__(self, placeholder: str) -> str:
        if value := self._own.get(placeholder) or self._find(placeholder):
            return value
        if placeholder[1:-1].encode() in self._request:  # the client wrote it
            return placeholder
        message = "The reply refers to a masked value of an earlier turn that this gateway does not have."
        raise Reject(409, f"{message} Send the whole conversation.", code="masked_value_unknown")

    def is_meant(self, placeholder: str, is_bare: bool) -> bool:
        """Whether something that is spelled like it stands for a value. A bare `card_…` may be anyone's id."""
        if placeholder in self._own or self._find(placeholder):
            return True
        return not is_bare and placeholder[-DIGEST_CHARS - 1 : -1].encode() not in self._request.lower()

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)
