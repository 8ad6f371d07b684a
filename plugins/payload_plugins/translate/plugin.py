"""The `translate` plugin: choosing a backend for each request."""

from collections.abc import Awaitable, Collection, Iterator
from functools import cached_property
from typing import Any, cast

from payload_plugins.common import model_lists
from payload_plugins.common.destinations import Destination, Router
from payload_plugins.common.globs import Globs
from payload_plugins.rewrite.model_alias import ModelAlias
from payload_plugins.translate.backend.backend import Backend
from payload_plugins.translate.backend.side_calls import side_call
from payload_plugins.translate.config.backends import BACKEND_HEADER, TranslateParameters
from payload_plugins.translate.endpoints import NEVER_TRANSLATED, UNCLAIMED_GO_ON, Api, api_of
from payload_plugins.translate.formats.responses.carried import ItemCarriers
from payload_plugins.translate.routing import report
from payload_plugins.translate.routing.accounts import by_stored_state
from payload_plugins.translate.routing.group import Group, lone_groups
from payload_plugins.translate.routing.group_route import GroupRoute
from payload_plugins.translate.routing.load import counted_loads
from payload_plugins.translate.routing.route import BackendRoute
from payload_plugins.translate.routing.second_try import SecondTryRoute
from payload_plugins.translate.routing.services import backend_with, goes_as_other_path
from payload_plugins.translate.routing.tally import Tally
from payload_processor import Answer, CycleState, InferenceRequest, PluginContext, Reject, SideReply, Upstream
from payload_processor.internal import plain_path


class Translate(Router):
    """Sends each request to the backend that serves its model, in that provider's API and with its key.

    Wherever it is listed, it encodes after all request hooks and decodes before all response hooks.
    """

    needs_both_directions = True

    def __init__(self, parameters: TranslateParameters, context: PluginContext) -> None:
        self.backends: dict[str, Backend] = {}
        for config in parameters.backends:
            try:
                self.backends[config.name] = Backend(config, context, strict=parameters.strict)
            except ValueError as error:
                raise ValueError(f'backend "{config.name}": {error}') from error
        self._passes_unmatched = parameters.unmatched == "pass"
        self._loads = counted_loads(parameters, context)
        self.groups = [Group(config, self.backends, self._loads, context) for config in parameters.groups]
        self._lone_groups = lone_groups(self.backends, self._loads, context)
        self.checks = []
        self._tally = Tally(context)
        self._carriers = ItemCarriers(context)
        self._context = context
        wait = max((group.asked_seconds for group in self.groups), default=0)
        self.upstreams = [
            Upstream(one.name, one.url, one.provider.has_credentials, wait_seconds=wait)
            for one in self.backends.values()
        ]

    async def start(self) -> None:
        try:
            for backend in self.backends.values():
                await backend.provider.start()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        for backend in self.backends.values():
            await backend.provider.close()

    def encode_request(
        self, state: CycleState, request: InferenceRequest
    ) -> BackendRoute | Awaitable[BackendRoute] | None:
        del request.headers[BACKEND_HEADER]
        api = self._api_of(request)
        if api is Api.RESPONSES:
            self._carriers.open(state)
        if self.groups and (route := self._group_route(state, request, api)):
            return route.open()
        backend = self._for_other_path(state, request) if api is Api.OTHER else self._for_api(api, request)
        if backend is None:
            return None
        if api is not Api.OTHER:
            by_stored_state(state, self.keeping, [backend])
        if group := self._lone_groups.get(backend.name):
            return GroupRoute(group, list(group.drawn), api, state, self._tally, []).open()
        lone = BackendRoute(state, self._tally)
        led = lone.lead_to(backend, api, self._loads.get(backend.name))
        if led is lone:
            return self._with_second_try(lone, backend, api)
        return self._when_ready(cast(Awaitable[BackendRoute], led), backend, api)

    def _with_second_try(self, first: BackendRoute, backend: Backend, api: Api) -> BackendRoute:
        return SecondTryRoute(first, backend, api, self._context) if first.may_need_second_try else first

    async def _when_ready(self, first: Awaitable[BackendRoute], backend: Backend, api: Api) -> BackendRoute:
        return self._with_second_try(await first, backend, api)

    def destination(self, request: InferenceRequest) -> str | None:
        """Where a request for a model will go, with the settings that shape the reply. For a cache's key."""
        if (api := self._api_of(request)) is Api.OTHER:
            return None
        if group := self._group_of(request.model):
            return repr([(self._settings[one.backend.name], one.model) for one in group.drawn])
        backend = self._for_api(api, request)
        return self._settings[backend.name] if backend else None

    def destinations(self, model: str) -> list[Destination]:
        if group := self._group_of(model):
            return [candidate.destination(model) for candidate in (*group.drawn, *group.fallbacks)]
        backend = self._serving(model) if model else self._for_no_model()
        return [backend.destination(backend.name_for(model) or model)] if backend else []

    def added_fields(self, request: InferenceRequest) -> Iterator[dict[str, Any]]:
        group = self._group_of(request.model)
        first = (
            [one.backend for one in group.drawn] if group else [self._serving(request.model) or self._for_no_model()]
        )
        for backend in first:
            if backend and (backend.config.defaults or backend.config.overrides):
                yield backend.added_fields(api_of(request))

    def model_globs(self) -> Iterator[str]:
        return report.reachable_globs(self.groups, list(self.backends.values()))

    @cached_property
    def _settings(self) -> dict[str, str]:
        # A secret shows only as its kind, so a rotation or another replica gives the same text.
        return {
            name: backend.config.model_dump_json(
                exclude={"models", "max_concurrent"}, fallback=lambda value: type(value).__name__
            )
            for name, backend in self.backends.items()
        }

    def _group_of(self, model: str) -> Group | None:
        for group in self.groups if model else ():
            if model in group.models:
                return group
        return None

    async def call_backend(self, backend: str, request: InferenceRequest, timeout: float) -> SideReply:
        place = self._loads[backend].squeeze_in() if backend in self._loads else None
        try:
            return await side_call(self._context, self.backends[backend], request, timeout)
        finally:
            if place:
                place.leave()

    def describe_routes(self, called: Collection[str]) -> tuple[list[tuple[str, str]], list[str]]:
        backends = list(self.backends.values())
        return list(report.orders(self.groups, backends)), list(report.warnings(self.groups, backends, called))

    def _group_route(self, state: CycleState, request: InferenceRequest, api: Api) -> GroupRoute | None:
        if api is Api.OTHER and not self._is_extra_path(request):
            return None
        group = self._group_of(request.model)
        if group is None:
            return None
        candidates = group.order(state)
        if api is Api.OTHER:
            candidates = [one for one in candidates if one.backend.lists(request.method, plain_path(request.path))]
        if not candidates:
            return None
        backends = [one.backend for one in candidates]
        if (able := by_stored_state(state, self.keeping, backends)) is not backends:
            candidates = sorted(
                (one for one in candidates if one.backend in able), key=lambda one: able.index(one.backend)
            )
        return GroupRoute(group, candidates, api, state, self._tally, self.checks)

    def _is_extra_path(self, request: InferenceRequest) -> bool:
        method, path = request.method, plain_path(request.path)
        return not request.is_upgrade and any(backend.lists(method, path) for backend in self.backends.values())

    def _api_of(self, request: InferenceRequest) -> Api:
        api = api_of(request)
        if api in UNCLAIMED_GO_ON:
            is_grouped = self._group_of(request.model) is not None
            if goes_as_other_path(api, request, self.backends.values(), is_grouped=is_grouped):
                return Api.OTHER
        return api

    def _for_api(self, api: Api, request: InferenceRequest) -> Backend | None:
        able = backend_with(api, request, self.backends.values()) if api in NEVER_TRANSLATED else None
        return able or self._for_model(request)

    def _serving(self, model: str) -> Backend | None:
        for backend in self.backends.values():
            if backend.serves(model):
                return backend
        return None

    def _for_no_model(self) -> Backend | None:
        for backend in self.backends.values():
            is_only_one = len(self.backends) == 1 and backend.config.models and not self._passes_unmatched
            if backend.config.model and (is_only_one or backend.serves("")):
                return backend
        return None

    def _for_model(self, request: InferenceRequest) -> Backend | None:
        if model := request.model:
            if backend := self._serving(model):
                return backend
        elif request.has_fields and request.body.get("model") in (None, "") and (backend := self._for_no_model()):
            return backend
        if self._passes_unmatched:
            return None
        if not request.has_fields:
            raise Reject(400, "The request body must be a JSON object or a multipart form.", code="invalid_body")
        if not model:
            raise Reject(400, "model is required, and must be a string.", code="invalid_value")
        raise _unknown_model(model)

    def _for_other_path(self, state: CycleState, request: InferenceRequest) -> Backend | None:
        if request.is_upgrade:
            return None
        method, path = request.method, plain_path(request.path)
        asked = model_lists.asked_model(request)
        if asked is not None and state.allowed_models is not None:  # a backend's own list would show the others
            self._answer_models(state, asked)
        if listing := [backend for backend in self.backends.values() if backend.lists(method, path)]:
            if request.model:
                listing = [backend for backend in listing if backend.serves(request.model)]
            if not (listing or self._passes_unmatched):
                raise _unknown_model(request.model)
            return by_stored_state(state, self.keeping, listing)[0] if listing else None
        if asked is not None:
            self._answer_models(state, asked)
        return None

    def _answer_models(self, state: CycleState, wanted: str) -> None:
        members = state.profile.request if state.profile else ()
        plugins = dict.fromkeys([self, *(member.plugin for member in members if isinstance(member.plugin, Translate))])
        backends = [backend for plugin in plugins for backend in plugin.backends.values()]
        grouped = [group.models for plugin in plugins for group in plugin.groups]
        served, allowed = [*grouped, *(backend.models for backend in backends)], state.allowed_models
        # A client with a list of models may be allowed an alias and not its target, so it must be shown the alias.
        aliases = [member.plugin.aliases for member in members if isinstance(member.plugin, ModelAlias)]
        aliases = [] if allowed is None else aliases

        def is_served(name: str) -> bool:
            for targets in aliases:
                name = targets.get(name, name)
            return any(name in models for models in served)

        if wanted:
            if is_served(wanted):
                raise Answer(model_lists.entry(wanted, state.request))
            if not self._passes_unmatched:
                raise _unknown_model(wanted)
            return
        listed = [*(models.names for models in grouped), *(backend.model_names for backend in backends)]
        spelled_out = allowed.names if isinstance(allowed, Globs) else ()
        names = list(dict.fromkeys(name for some in (*listed, *aliases, spelled_out) for name in some))
        if allowed is not None:
            names = [name for name in names if name in allowed and is_served(name)]
        raise Answer(model_lists.whole_list(names, state.request))


def _unknown_model(model: str) -> Reject:
    return Reject(404, f'The model "{model[:200]}" is not served by this gateway.', code="model_not_found")
