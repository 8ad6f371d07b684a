"""The pipeline's side of the objects that plugins get.

Each subclass adds what the pipeline needs and plugins must not rely on, so the public classes stay small.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

from payload_processor.api.content.dialect import Dialect
from payload_processor.api.limits import Limits
from payload_processor.api.messages.headers import Change, Headers
from payload_processor.api.messages.message import HttpMessage
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.messages.response import InferenceResponse, ResponseBody
from payload_processor.api.state import CycleState
from payload_processor.pipeline.calling.counted_body import CountedBody
from payload_processor.pipeline.capacity.memory import MemoryAccount


class TrackedHeaders(Headers):
    """Headers that came from Envoy, which must be told what has changed in them."""

    __slots__ = ()

    @classmethod
    def from_unique(cls, values: dict[str, str]) -> Self:
        """Takes over a dict whose names are in lower case already."""
        headers = cls()
        headers._values = values
        return headers

    @classmethod
    def adopt(cls, headers: Headers) -> Self:
        """`headers` with their changes, also if a plugin made them itself."""
        return headers if isinstance(headers, cls) else cls()._become(headers)  # noqa: SLF001

    def accept(self, draft: Headers) -> None:
        """Takes over the values and the changes of a copy."""
        self._become(draft)

    def has_changes(self) -> bool:
        return bool(self._changed)

    def take_changes(self) -> dict[str, Change]:
        """The headers changed since the last call, only to be read."""
        if changed := self._changed:
            self._changed, self._settled = {}, self._settled | changed if self._settled else changed
            return changed
        return {}


class _Draftable(HttpMessage):
    __slots__ = ()
    content: Any
    tracked_headers: TrackedHeaders

    def draft(self) -> Self:
        """A copy that shares nothing that can be edited, so another thread may use it."""
        twin = copy(self)
        twin.detach()
        return twin

    def detach(self) -> None:
        self.tracked_headers = self._headers = self.tracked_headers.copy()  # type: ignore[misc]
        self.content = self._content = self.content.draft(self._headers)


class ServedRequest(_Draftable, InferenceRequest):
    """`content` is the `Body` behind `body` and `raw`. `tracked_headers` is `headers`."""

    __slots__ = ("content", "tracked_headers")
    content: CountedBody

    def __init__(self, headers: TrackedHeaders, dialect: Dialect, limits: Limits, memory: MemoryAccount) -> None:
        self.dialect = dialect
        self.tracked_headers = self._headers = headers
        self.content = self._content = CountedBody(headers, dialect, limits, memory)

    def let_go(self, *, was_copied: bool) -> None:
        """Drops the parsed body, which a hook that asks for it gets parsed again."""
        self.content.let_go(was_copied=was_copied)

    def read_as(self, dialect: Dialect) -> None:
        self.content.read_as(dialect)
        self.dialect = dialect

    @property
    def parsed_model(self) -> str:
        """The model, unless the body would have to be parsed for it: a label is not worth that."""
        content = self.content
        return content.model() if content.summary or content.parsed or not self.dialect.model_field else ""


class ServedResponse(_Draftable, InferenceResponse):
    """`content` is the `Body` behind `body` and `raw`. `tracked_headers` is `headers`."""

    __slots__ = ("content", "tracked_headers")
    content: ResponseBody

    def __init__(self, headers: TrackedHeaders, dialect: Dialect, limits: Limits, hold: Callable[[int], None]) -> None:
        self.dialect = dialect
        self.tracked_headers = self._headers = headers
        self.content = self._content = ResponseBody(headers, dialect, b"", limits, hold)


class ServedState(CycleState):
    __slots__ = ()

    @property
    def asked_for_usage(self) -> bool:
        return self._wants_usage
