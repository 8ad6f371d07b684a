"""The models of one config, and running the plugins that keep them up to date."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any
from weakref import WeakValueDictionary

from payload_plugins.selection.interfaces import SELECTED_MODEL, Collector, DataSource, Extractor, Model
from payload_processor import CycleState, InferenceRequest, Member, Outcome, PluginContext

_SECTIONS: dict[str, tuple[type, str]] = {
    "datasources": (DataSource, "supply"),
    "extractors": (Extractor, "extract_request and extract_response"),
    "collectors": (Collector, "collect and interval"),
}


def known_models(context: PluginContext) -> Mapping[str, Model]:
    """From `link()`: a live view of the models that this config's datasources list, by name."""
    return DataLayer.of(context).models


def routed_model(state: CycleState, models: Mapping[str, Model]) -> Model | None:
    """The model that the request names by now, or else the one selected for it, which a later plugin renamed."""
    return models.get(state.request.model) or models.get(state.get(SELECTED_MODEL, ""))


class DataLayer:
    """Only datasources add models, so nothing that a client sends can become a candidate."""

    name = "datalayer"

    @classmethod
    def of(cls, context: PluginContext) -> "DataLayer":
        layers = context.shared((__name__, "layers"), WeakValueDictionary[int, DataLayer])
        # The plugins of one config load, and only they, share this mapping.
        layer = layers.get(id(context.plugins))
        if layer is None:
            layer = layers[id(context.plugins)] = cls(context)
            context.attach(layer)
        return layer

    def __init__(self, context: PluginContext) -> None:
        self._context = context
        self._models: dict[str, Model] = {}
        self.models = MappingProxyType(self._models)
        # A model stays the same object while a config lists it or a request uses it, so its counts carry over.
        self._alive = context.shared((__name__, "models"), WeakValueDictionary[str, Model])
        self._published: dict[str, dict[str, dict[str, Any]]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self.sources, self.extractors, self._collectors = (_members(context, section) for section in _SECTIONS)
        for member in self.extractors:
            if any(map(inspect.iscoroutinefunction, (member.plugin.extract_request, member.plugin.extract_response))):
                raise ValueError(f'the methods of the extractor "{member.name}" cannot be async')
        for member in self._collectors:
            if not isinstance(member.plugin.interval, int | float) or not 0 < member.plugin.interval < math.inf:
                raise ValueError(f'the interval of the collector "{member.name}" must be seconds above zero')
        # With on_finish, Envoy relays every response through us.
        self.unused_hooks = () if self.extractors else ("process_request", "on_finish")

    def start(self) -> None:
        for member in self.sources:
            if inspect.isawaitable(running := member.plugin.supply(partial(self._publish, member.name))):
                self._tasks.append(asyncio.create_task(self._supply(member, running)))
        self._tasks += [asyncio.create_task(self._poll(member)) for member in self._collectors]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def process_request(self, state: CycleState, request: InferenceRequest) -> None:
        model = routed_model(state, self._models)
        if model is None:
            return
        told: list[Member] = []
        state[self] = model, told
        for member in self.extractors:
            try:
                _refuse_awaitable(member.plugin.extract_request(state, model))
                told.append(member)
            except Exception:
                self._log_failure("an extractor", member)

    def on_finish(self, state: CycleState, outcome: Outcome) -> None:
        model, told = state.pop(self, (None, ()))
        for member in told:
            try:
                _refuse_awaitable(member.plugin.extract_response(state, model, outcome))
            except Exception:
                self._log_failure("an extractor", member)

    def _publish(self, source: str, listing: Mapping[str, Mapping[str, Any]]) -> None:
        copied = {name: dict(attributes) for name, attributes in listing.items()}
        for name, attributes in self._published.get(source, {}).items():
            for key in attributes:
                self._models[name].attributes.pop(key, None)
        self._published[source] = copied
        models: dict[str, Model] = {}
        for member in self.sources:
            for name, attributes in self._published.get(member.name, {}).items():
                models[name] = self._alive.setdefault(name, Model(name))
                models[name].attributes.update(attributes)
        self._models.clear()
        self._models.update(models)

    async def _supply(self, member: Member, running: Awaitable[None]) -> None:
        try:
            await running
        except Exception:
            self._log_failure("a datasource", member)

    async def _poll(self, member: Member) -> None:
        while True:
            try:
                if inspect.isawaitable(running := member.plugin.collect(list(self._models.values()))):
                    await running
            except Exception:
                self._log_failure("a collector", member)
            await asyncio.sleep(member.plugin.interval)

    def _log_failure(self, kind: str, member: Member) -> None:
        self._context.logger.exception("%s failed", kind, extra={"plugin": member.name})


def _refuse_awaitable(result: object) -> None:
    """Loading refuses an `async def`, but cannot see through a wrapper or compiled code."""
    if result is not None and inspect.isawaitable(result):
        raise TypeError("the methods of an extractor cannot be async")


def _members(context: PluginContext, section: str) -> list[Member]:
    """What the config lists under `datalayer`, or with nothing there, every declared plugin of the kind."""
    kind, methods = _SECTIONS[section]
    suitable = {name: member for name, member in context.plugins.items() if isinstance(member.plugin, kind)}
    if not any(context.datalayer.values()):
        return list(suitable.values())
    listed = {member.name: member for member in context.datalayer.get(section, ())}
    for name in listed:
        if name not in suitable:
            raise ValueError(f'"{name}" cannot stand under datalayer.{section}, which needs {methods}')
    for name in suitable.keys() - listed.keys():
        context.logger.warning('"%s" is not listed under datalayer.%s, so it does not run there', name, section)
    return list(listed.values())
