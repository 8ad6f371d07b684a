"""The context that each plugin is built with."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

from pydantic import BaseModel

from payload_processor.api.context import PluginContext
from payload_processor.api.contracts.translation import SideReply, Translator
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.state import Member, Profile
from payload_processor.config.document import ConfigError, Document, read_text
from payload_processor.config.validation import validate
from payload_processor.dialects import dialect_for
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.capacity.threads import ThreadPool
from payload_processor.pipeline.chain.http_pool import HttpPool
from payload_processor.pipeline.chain.plugin import Plugin
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.chain.trace import current_trace

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=BaseModel)


@runtime_checkable
class MasksSideCalls(Protocol):
    """A guard that also masks what other plugins send through `context.call`, since they may run before it."""

    async def mask_side_call(self, request: InferenceRequest) -> None: ...


@dataclass
class Wiring:
    """What all plugins of one config load share. It fills up as loading goes on."""

    http: HttpPool
    recollection: Recollection
    config: Document
    remembers: bool = False  # a plugin has asked for the recollection
    plugins: dict[str, Member] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=dict)
    datalayer: dict[str, list[Member]] = field(default_factory=dict)
    backends: dict[str, Translator] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)  # the backends that plugins have asked about, for side calls
    attached: list[Plugin] = field(default_factory=list)
    placeholder_secrets: bool = False
    is_loading: bool = True


class Context:
    """Implements `PluginContext`."""

    def __init__(self, name: str, type: str, runtime: Runtime, wiring: Wiring) -> None:
        self.name = name
        self.logger = logging.getLogger(f"payload_plugins.{name}")
        self.metrics = runtime.registry
        self.limits = runtime.limits
        self.workers = runtime.workers
        self.offline = runtime.offline
        self.plugins = wiring.plugins
        self.profiles = wiring.profiles
        self.datalayer = wiring.datalayer
        self.threads = ThreadPool(name, runtime.limits.max_blocking_threads, runtime.limits.max_blocking_queue)
        self.settings: Any = None  # as in `Plugin`
        self._type = type
        self._runtime = runtime
        self._wiring = wiring

    @property
    def http(self) -> HttpPool:
        if self._wiring.is_loading:  # so that the first call of a plugin that asks early is as quick as any
            self._wiring.http.prepare()
        return self._wiring.http

    def attach(self, helper: object) -> None:
        if all(plugin.instance is not helper for plugin in self._wiring.attached):
            name = getattr(helper, "name", None)
            plugin = Plugin(name or self.name, name or self._type, helper, self._runtime.metrics, self.threads)
            plugin.settings = self.settings
            self._wiring.attached.append(plugin)

    def shared(self, key: Hashable, create: Callable[[], _T]) -> _T:
        if key not in self._runtime.shared:
            self._runtime.shared[key] = create()
        return cast(_T, self._runtime.shared[key])

    def derive_key(self, purpose: str) -> bytes:
        return self._runtime.state.derive_key(purpose)

    def state_path(self, name: str) -> Path:
        return self._runtime.state.path(name)

    async def run_blocking(self, function: Callable[..., _T], *arguments: Any) -> _T:
        return await self.threads.run(partial(function, *arguments), seconds_left=self.limits.hook_timeout)

    def parse(self, text: str, model: type[_Model], path: Path) -> _Model:
        try:
            document, config = read_text(text, "", path.parent), self._wiring.config
            document.secrets, document.mounted, document.missing = config.secrets, config.mounted, config.missing
            placeholders = self._wiring.placeholder_secrets
            return validate(model, document.without_anchor_holders, document, (), placeholder_secrets=placeholders)
        except ConfigError as error:
            raise ValueError("; ".join(f"line {line[1:]}" for line in str(error).splitlines())) from None

    def has_backend(self, name: str) -> bool:
        self._wiring.called.add(name)
        return name in self._wiring.backends

    @cached_property
    def _maskers(self) -> list[MasksSideCalls]:
        """All but those of other profiles. A picker is in none, and its request may go on to any."""
        listed = [{member.name for member in profile.request} for profile in self.profiles.values()]
        if beside := set[str]().union(*(names for names in listed if self.name in names)):
            elsewhere = set[str]().union(*listed) - beside
        else:
            elsewhere = set()
        plugins = [member.plugin for name, member in self.plugins.items() if name not in elsewhere]
        return [plugin for plugin in plugins if isinstance(plugin, MasksSideCalls)]

    async def call(
        self, backend: str, body: dict[str, Any], *, path: str = "/v1/chat/completions", timeout: float = 5.0
    ) -> SideReply:
        if backend not in self._wiring.backends:
            raise LookupError(f'no translate plugin has a backend named "{backend}"')
        headers = Headers({":method": "POST", ":path": path, "content-type": "application/json"})
        request = InferenceRequest(headers, dialect_for("POST", path), dump_json(body), self.limits)
        for masker in self._maskers:
            await masker.mask_side_call(request)
        trace, reply = current_trace.get(), self._call(backend, request, timeout)
        return await (trace.side_call(backend, request, reply) if trace else reply)

    async def _call(self, backend: str, request: InferenceRequest, timeout: float) -> SideReply:
        if self._runtime.network is not None and (scripted := self._runtime.network.side_reply(request)):
            return scripted
        return await self._wiring.backends[backend].call_backend(backend, request, timeout)

    def recollection(self) -> Recollection:
        self._wiring.remembers = True
        return self._wiring.recollection


def recollection_of(context: PluginContext) -> Recollection:
    """The memory that the built-in plugins of one config share. Ask for it while the config loads."""
    return cast(Context, context).recollection()
