"""What a plugin is given when it is built."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from payload_processor.api.contracts.translation import SideReply
from payload_processor.api.limits import Limits
from payload_processor.api.network.http import HttpClient
from payload_processor.api.state import Member, Profile

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=BaseModel)


class Series(Protocol):
    """One time series. Use the methods of its kind: counter `inc`, gauge `inc`, `dec`, `set`, histogram `observe`."""

    def inc(self, amount: float = 1) -> None: ...

    def dec(self, amount: float = 1) -> None: ...

    def set(self, value: float) -> None: ...

    def observe(self, amount: float) -> None: ...


class Metric(Protocol):
    def labels(self, *values: str) -> Series:
        """The series for these values. Past `max_label_values` of one label, a new value counts as `other`."""


class Metrics(Protocol):
    """Asking twice for a name gives the same metric, so counts survive a reload."""

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> Metric: ...

    def gauge(self, name: str, help: str, labels: Sequence[str] = ()) -> Metric: ...

    def histogram(self, name: str, help: str, labels: Sequence[str] = (), *, buckets: Sequence[float]) -> Metric: ...


class PluginContext(Protocol):
    """`plugins`, `profiles` and `datalayer` are complete from the plugin's `link()` on, not in its constructor."""

    @property
    def name(self) -> str: ...

    @property
    def logger(self) -> logging.Logger: ...

    @property
    def metrics(self) -> Metrics: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def workers(self) -> int:
        """How many processes serve this config, each with its own plugin instances."""

    @property
    def offline(self) -> bool:
        """True when no real traffic will come, as under `payload-processor test`: use no network."""

    @property
    def http(self) -> HttpClient:
        """A pooled client for `async` hooks. Offline it sends nothing, and the test kit scripts its answers."""

    @property
    def plugins(self) -> Mapping[str, Member]:
        """Every declared plugin, by name."""

    @property
    def profiles(self) -> Mapping[str, Profile]: ...

    @property
    def datalayer(self) -> Mapping[str, Sequence[Member]]:
        """The config's `datasources`, `extractors` and `collectors`."""

    def attach(self, helper: object) -> None:
        """From `link()`: adds an object's hooks to the end of every profile, in both directions.

        Logs and metrics show it under its `name` attribute if it has one, or else under this plugin's.
        """

    def shared(self, key: Hashable, create: Callable[[], _T]) -> _T:
        """One object per key and worker. It outlives config reloads."""

    def derive_key(self, purpose: str) -> bytes:
        """32 bytes from the gateway's secret, the same on every worker and replica and after a restart.

        Call it while the plugin is built. Raises ValueError if there is no secret and none can be made.
        """

    def state_path(self, name: str) -> Path:
        """Where this gateway keeps the file `name` across restarts. Open it in `start()`, and never when `offline`.

        Raises ValueError if the folder cannot be made. Offline and under `check`, it is not made.
        """

    async def run_blocking(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls `function` on one of this plugin's threads. Give it plain values, and not the request.

        Raises a 503 `Reject` if too many calls are waiting for a thread.
        """

    async def call(
        self,
        backend: str,
        body: dict[str, Any],
        *,
        path: str = "/v1/chat/completions",
        timeout: float = 5.0,
    ) -> SideReply:
        """Sends a request of the plugin's own to a configured backend, through the same translation.

        Any status comes back as a reply. Raises TimeoutError, or ConnectionError if there was no answer.
        """

    def parse(self, text: str, model: type[_Model], path: Path) -> _Model:
        """Reads the text of a plugin's own YAML or JSON file as the config is read. `path` is where it came from.

        Raises ValueError, which names the line of each mistake.
        """

    def has_backend(self, name: str) -> bool:
        """Whether `call` knows this backend. For checking parameters in `link()`."""
