"""The two ways in which a plugin ends a request."""

from collections.abc import Mapping
from typing import Any


class Reject(Exception):
    """Ends the request with an error in the client's dialect. The client reads `message`; logs do not."""

    plugin: str | None = None  # whose hook raised it or failed, which the pipeline notes

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        type: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not 400 <= status <= 599:
            raise ValueError(f"a Reject needs a status from 400 to 599, not {status}")
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.type = type
        self.headers = headers or {}


class Answer(Exception):
    """Ends the request with the plugin's own reply. No later hook runs, except `on_finish`.

    A dict is sent as JSON, or as a stream if it is a model's reply and the client asked for one.
    """

    def __init__(
        self,
        body: dict[str, Any] | str | bytes = b"",
        *,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not 200 <= status <= 599:
            raise ValueError(f"an Answer needs a status from 200 to 599, not {status}")
        super().__init__(status)
        self.body = body
        self.status = status
        self.headers = headers or {}


class Fault(Reject):
    """A refusal that is not the client's doing, so it counts as failed. `message` is safe to log."""
