"""From a document to a pipeline: building the plugins, laying them out, and letting them find each other."""

import inspect
import logging
import operator
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from payload_processor.api.network.authorities import authorities_in_named_file
from payload_processor.api.parameters import Parameters
from payload_processor.api.resources.secrets import scrub
from payload_processor.api.state import Profile
from payload_processor.api.suggestions import suggest
from payload_processor.config.context import Context, Wiring
from payload_processor.config.document import ConfigError, Document, EmptyConfig, Location, read_file, read_text
from payload_processor.config.layout import Layout, Placed
from payload_processor.config.model import DEFAULT_CONFIG, Config, Declaration
from payload_processor.config.registry import PluginType, UnusableType, find_type
from payload_processor.config.validation import validate
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.chain.http_pool import HttpPool
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.plugin import (
    ARRIVAL,
    CACHE_HOOKS,
    ENCODE,
    HOOKS,
    PICK,
    POST,
    PRE,
    REQUEST,
    REQUEST_HOOKS,
    Plugin,
    Step,
    is_built_in_class,
)
from payload_processor.pipeline.chain.runtime import Runtime

log = logging.getLogger(__name__)
Caller = Callable[[Callable[[], Any]], Any]
_HOOK_LIKE = ("process_request", "process_response", "pre_process", "post_process", "on_request", "on_response")
_ALWAYS_RUN = (ARRIVAL, PICK)
_ARGUMENTS = {
    "pick": "state, request, profiles",
    "process_response_event": "state, response, event",
    "process_response_chunk": "state, response, chunk, is_final",
    "recall_reply": "state, request, lookup",
    "remember_reply": "state, reply",
    "on_finish": "state, outcome",
}


def read_config(file: Path | None = None, text: str = "", name: str = "--config-text") -> Document:
    """The text if there is any, else the file, else the default config."""
    if not (text or file):
        return read_text(DEFAULT_CONFIG, "the default config", Path.cwd())
    document = read_file(file) if file and not text else read_text(text, name, Path.cwd())
    # It is likelier a failed write than a wish, and would drop every key and guard.
    data = document.without_anchor_holders
    is_map = isinstance(data, dict)
    if data is None or (is_map and all(data[key] is None or key in ("apiVersion", "kind") for key in data)):
        raise EmptyConfig(f"{document.name}: is empty; for a config with no plugins, write `plugins: []`")
    if is_map and data.get("kind") == "ConfigMap":
        raise document.error(("kind",), "this is a ConfigMap; mount it, and give the file of the config that it holds")
    return document


def load_pipeline(
    document: Document, runtime: Runtime, *, placeholder_secrets: bool = False, call_foreign: Caller = operator.call
) -> Pipeline:
    """Builds the pipeline without starting it. With `placeholder_secrets`, a missing secret is no mistake.

    `call_foreign` runs the code of plugins that are not built in, which may have to stay on one thread.
    """
    config = validate(Config, document.without_anchor_holders, document, ())
    wiring = Wiring(HttpPool(runtime), Recollection(runtime.memory), document, placeholder_secrets=placeholder_secrets)
    declared = _Builder(document, runtime, wiring, placeholder_secrets, call_foreign).build_all(config.plugins)
    layout = Layout(config, document, declared)
    for name, placed in layout.profiles.items():
        request, response = (tuple(entry.member for entry in side) for side in (placed.request, placed.response))
        wiring.profiles[name] = Profile(name, request, response)
    wiring.datalayer.update({name: [entry.member for entry in placed] for name, placed in layout.datalayer.items()})
    for entry in declared.values():
        _caller_for(type(entry.plugin.instance), call_foreign)(partial(_link, entry, document))

    pre = [entry.plugin for entry in layout.pre]
    before = [*(entry.plugin for entry in declared.values() if entry.plugin.has(ARRIVAL)), *pre]
    post = [*(entry.plugin for entry in layout.post), *wiring.attached]
    chains = {
        name: Chain(
            wiring.profiles[name],
            [*before, layout.picker.plugin] if layout.picker else before,
            [*(entry.plugin for entry in placed.request), *wiring.attached],
            _with_post_processors([entry.plugin for entry in placed.response], post),
            runtime.limits,
        )
        for name, placed in layout.profiles.items()
    }
    pre_steps = [step for plugin in pre if (step := plugin.steps.get(PRE) or plugin.steps.get(REQUEST))]
    picker = layout.picker.plugin.steps[PICK] if layout.picker else None
    _warn_of_idle_hooks(declared.values(), {*pre_steps, *(s for c in chains.values() for s in c.steps)}, document)
    plugins, wiring.is_loading = [*(entry.plugin for entry in declared.values()), *wiring.attached], False
    pipeline = Pipeline(plugins, pre_steps, picker, chains, wiring.http.ready)
    if pipeline.upstreams and not runtime.offline:
        _check_authorities()
    pipeline.called_backends = wiring.called
    pipeline.recollection = wiring.recollection if wiring.remembers else None
    pipeline.on_close += [wiring.http.close, wiring.recollection.forget]
    return pipeline


def _check_authorities() -> None:
    """Our own HTTP client is made when it is first needed, which may be in an outage."""
    try:
        authorities_in_named_file()
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _with_post_processors(response: list[Plugin], post: list[Plugin]) -> list[Plugin]:
    """One that the profile lists too stands under postProcessing for its post_process alone."""
    return [*response, *(plugin for plugin in post if not (plugin.has(POST) and plugin in response))]


def _warn_of_idle_hooks(declared: Iterable[Placed], running: set[Step], document: Document) -> None:
    for entry in declared:
        if idle := [
            hook for hook, step in entry.plugin.steps.items() if step not in running and hook not in _ALWAYS_RUN
        ]:
            problem = f'"{entry.plugin.name}" is not listed where {" and ".join(idle)} would run'
            log.warning("%s", document.describe(entry.location, problem))


def _link(entry: Placed, document: Document) -> None:
    link = getattr(entry.plugin.instance, "link", None)
    try:
        if callable(link):
            link()
    except Exception as error:
        raise document.error(entry.location, _explain(error)) from error


def _caller_for(cls: type, call_foreign: Caller) -> Caller:
    return operator.call if is_built_in_class(cls) else call_foreign


def _explain(error: Exception) -> str:
    return scrub(str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}")


class _Builder:
    def __init__(
        self, document: Document, runtime: Runtime, wiring: Wiring, placeholder_secrets: bool, call_foreign: Caller
    ) -> None:
        self._call_foreign = call_foreign
        self._document = document
        self._runtime = runtime
        self._wiring = wiring
        self._placeholder_secrets = placeholder_secrets

    def build_all(self, declarations: list[Declaration]) -> dict[str, Placed]:
        declared: dict[str, Placed] = {}
        mistakes = []
        for position, declaration in enumerate(declarations):
            name, at = declaration.name or declaration.type, ("plugins", position)
            try:
                if name in declared:
                    raise self._document.error(at, f'there is already a plugin named "{name}"; give one a name')
                declared[name] = Placed(self._build(name, declaration, at), at)
                self._wiring.plugins[name] = declared[name].member
            except ConfigError as error:
                mistakes.append(str(error))
        if mistakes:
            raise ConfigError("\n".join(mistakes))
        return declared

    def _build(self, name: str, declaration: Declaration, at: Location) -> Plugin:
        document = self._document
        try:
            kind: PluginType = self._call_foreign(partial(find_type, declaration.type, document.directory))
        except UnusableType as error:
            raise document.error((*at, "type"), str(error)) from error
        parameters = validate(
            kind.parameters or Parameters,
            declaration.parameters,
            document,
            (*at, "parameters"),
            placeholder_secrets=self._placeholder_secrets,
        )
        context = Context(name, declaration.type, self._runtime, self._wiring)
        context.settings = declaration.parameters
        given: dict[str, Any] = {"parameters": parameters, "context": context}
        try:
            arguments = {argument: given[what] for argument, what in kind.arguments.items()}
            instance = _caller_for(kind.cls, self._call_foreign)(partial(kind.cls, **arguments))
        except Exception as error:
            raise document.error(at, _explain(error)) from error
        timeout, skips = declaration.timeout or inf, declaration.on_error == "skip"
        plugin = Plugin(name, declaration.type, instance, self._runtime.metrics, context.threads, timeout, skips)
        plugin.settings = declaration.parameters
        self._apply_settings(plugin, at)
        if problem := _hook_mistake(plugin):
            raise document.error((*at, "type"), problem)
        for upstream in instance.upstreams if plugin.has(ENCODE) else ():
            if self._wiring.backends.setdefault(upstream.name, instance) is not instance:
                raise document.error(at, f'another plugin already has a backend named "{upstream.name}"; rename one')
        return plugin

    def _apply_settings(self, plugin: Plugin, at: Location) -> None:
        document, shared_timeout = self._document, self._runtime.limits.hook_timeout
        if plugin.skips and (reason := _why_not_skippable(plugin)):
            raise document.error((*at, "onError"), f'"{plugin.name}" cannot be skipped, because {reason}')
        if shared_timeout < plugin.timeout < inf:
            problem = f"--hook-timeout ({shared_timeout:g}s) ends a hook sooner; raise that flag too"
            log.warning("%s", document.describe((*at, "timeout"), problem))
        if (threads := getattr(plugin.instance, "max_threads", None)) and isinstance(threads, int) and threads > 0:
            plugin.threads.narrow_to(threads)


def _why_not_skippable(plugin: Plugin) -> str | None:
    if not getattr(plugin.instance, "skippable", not plugin.has(ARRIVAL)):
        return "it decides who may send requests"
    return "requests would go to the wrong backend, in the wrong API" if plugin.has(ENCODE) else None


def _hook_mistake(plugin: Plugin) -> str | None:
    """A misspelt hook would never run, and one with the wrong arguments would fail every request."""
    cls = type(plugin.instance)
    methods = [name for name in dir(cls) if not name.startswith("_") and inspect.isroutine(getattr(cls, name))]
    if not methods and not plugin.steps:
        return f"{cls.__name__} has no hooks; give it a method such as process_request"
    absent = [hook for hook in HOOKS if not hasattr(plugin.instance, hook) and hook not in (PICK, ENCODE, *CACHE_HOOKS)]
    for method in methods:
        if method not in HOOKS and (method.startswith(_HOOK_LIKE) or suggest(method, absent, cutoff=0.92)):
            return f"{cls.__name__}.{method} is not a hook{suggest(method, absent) or '; rename it'}"
    for hook, step in plugin.steps.items():
        arguments = _ARGUMENTS.get(hook) or ("state, request" if hook in REQUEST_HOOKS else "state, response")
        try:
            inspect.signature(step.method).bind(*arguments.split(", "))
        except TypeError:
            return f"{cls.__name__}.{hook} must take (self, {arguments})"
    return None
