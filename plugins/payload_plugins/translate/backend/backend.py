"""One configured backend: turning a client's request into the one that goes to it."""

import re
from collections.abc import Awaitable, Collection, Sequence
from functools import partial
from operator import is_
from urllib.parse import quote, urlsplit

from payload_plugins.common.destinations import Destination, Server
from payload_plugins.common.globs import Globs
from payload_plugins.translate.backend.counting import CountTranslation, estimated_answer
from payload_plugins.translate.backend.headers import HeaderRules
from payload_plugins.translate.backend.reasoning import has_signed_reasoning
from payload_plugins.translate.backend.settings import ConfiguredSettings
from payload_plugins.translate.config.backends import BACKEND_HEADER, BackendConfig
from payload_plugins.translate.draft import Draft, Write
from payload_plugins.translate.endpoints import COUNTED_API, PATHS, Api, may_climb
from payload_plugins.translate.fitting import fit
from payload_plugins.translate.fitting.demands import provide_by_cutting
from payload_plugins.translate.fitting.surrogates import LONE_SURROGATE, well_formed
from payload_plugins.translate.formats import FORMATS
from payload_plugins.translate.formats.passed import fit_passed
from payload_plugins.translate.neutral import (
    ChatRequest,
    CompletionsRequest,
    EmbeddingsRequest,
    GenerationRequest,
    Json,
    Request,
    untranslatable,
)
from payload_plugins.translate.provider import Call, Outgoing, provider_for
from payload_plugins.translate.recall.memory import Memory
from payload_plugins.translate.replies.translation import BackendTranslation
from payload_processor import CycleState, Headers, InferenceRequest, PluginContext, Reject, dump_json
from payload_processor.internal import folded_field, parameter_name, peek, plain_path, put_header, skim, split_keys

_VERSION_AT_END = re.compile(r"/v\d[a-z\d]*$")
_MAX_NAMED_FIELDS = 50


class Backend:
    """Serves all requests. What it sends depends only on the request and its own config."""

    def __init__(self, config: BackendConfig, context: PluginContext, *, strict: bool) -> None:
        self.config = config
        self.name = config.name
        self.provider = provider_for(config, context)
        self.url = self.provider.base_url() or ""
        if not self.url:
            raise ValueError(f"{config.provider} has no public address; give it a url")
        parts = urlsplit(self.url)
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self._base_path, self._base_query = parts.path.rstrip("/"), parts.query
        self._version = found[0] + "/" if (found := _VERSION_AT_END.search(self._base_path)) else None
        self._strict = strict if config.strict is None else config.strict
        self._settings = ConfiguredSettings(config.defaults, config.overrides)
        self.header_rules = HeaderRules(config, self.provider.key_header, context)
        self.models = Globs(config.models)
        self._extra_paths = Globs(config.extra_paths)
        self._memory = Memory(self.provider)

    def serves(self, model: str) -> bool:
        return model in self.models

    def name_for(self, asked: str) -> str | None:
        """The model's name to send, if it is not the client's."""
        config = self.config
        if config.model or not (config.strip_prefix and asked.startswith(config.strip_prefix)):
            return config.model
        return asked.removeprefix(config.strip_prefix) or None

    def destination(self, model: str) -> Destination:
        config, provider = self.config, self.provider
        has_key = provider.has_credentials or config.forward_credentials
        server = Server(self.name, config.provider, self.url, has_key, config.price_list, config.priced_as)
        return Destination(server, model, provider.base_model_name(model))

    def shares_stored_state(self, request: InferenceRequest) -> bool:
        """With a client's own key, it is the provider that keeps clients apart."""
        return self.config.share_stored_state or bool(self.header_rules.clients_key(request.headers))

    def added_fields(self, api: Api) -> Json:
        fields: Json = {}
        self._settings.apply(api, fields)
        return fields

    def lists(self, method: str, path: str) -> bool:
        return f"{method} {path}" in self._extra_paths and not may_climb(path)

    @property
    def model_names(self) -> list[str]:
        """The names that clients can use, as far as the config spells them out."""
        names = self.models.names
        return [*names, self.config.model] if self.config.model and self.serves(self.config.model) else names

    def encode(
        self,
        api: Api,
        request: InferenceRequest,
        model: str | None = None,
        *,
        state: CycleState | None = None,
        keeps_reasoning: bool = True,
    ) -> BackendTranslation | Awaitable[BackendTranslation]:
        """`model` takes the place of the backend's own. The request is left as it is, for the next attempt.

        With `state`, turns that the same client has sent before are not translated again.
        """
        provider, config = self.provider, self.config
        body = skim(request).copy()
        if (field := folded_field(request)) and (
            request.has_lone_surrogates or provider.reads_turns(api) or field in self._settings.outer_fields
        ):
            peek(request)  # unfolds the list that `body` shares
        asked = request.model
        model = model or self.name_for(asked) or asked
        dialect = request.dialect
        if model != asked and dialect.model_field and (api is not Api.OTHER or asked):
            body[dialect.model_field] = model
        removed = self._settings.apply(api, body)
        if request.has_lone_surrogates and api is not Api.OTHER and (whole := well_formed(body)) != body:
            body, removed = whole, [*removed, LONE_SURROGATE]
        headers, is_passed = request.headers.copy(), api is Api.OTHER or provider.passes_through(api, model, body)
        client_key = self.header_rules.apply(headers, is_passed=is_passed)
        signers = provider.signers(model) if keeps_reasoning else ()
        write: Write
        if is_passed:
            write = partial(fit_passed, api, model, provider, signers)
        else:
            write = partial(self._translated, api, model, request, signers)
        recalled = None if state is None else self._memory.draft(state, api, body, write, (model, *signers), is_passed)
        if recalled is None:
            peek(request)
        draft = recalled or write(body)
        if is_passed:
            path = quote(plain_path(request.path)) if api is Api.OTHER else dialect.path
            path = dialect.with_model(path, model) if dialect.model_in(path) else path
            call, query = provider.pass_through(api, path, draft.call.body, headers), _client_query(request)
            dropped = [*dict.fromkeys((*draft.dropped, *call.dropped))] if call.dropped else draft.dropped
            neutral, raw = None, self._passed_bytes(request, call.body)
        else:
            call, neutral, dropped = draft.call, draft.request, draft.dropped
            query, raw = [], dump_json(call.body)
            put_header(headers, "content-type", "application/json")
        report = self._report([*dropped, *removed]) if dropped or removed else ""
        for name, value in call.headers.items():
            headers[name] = value
            if not value:
                del headers[name]
        config.add_headers(headers)
        headers[":path"] = path = self._path(call.path, query)
        put_header(headers, BACKEND_HEADER, self.name)
        if raw is not None:
            del headers["content-encoding"]
        kind = CountTranslation if api in COUNTED_API else BackendTranslation
        translation = kind(provider, request, api, model, neutral, headers, raw, report)
        if isinstance(draft.request, ChatRequest):
            translation.client_names = draft.request.client_names
        translation.demands, translation.guess = draft.request.demands if draft.request else None, call.guess
        translation.has_clients_key = bool(client_key or (config.forward_credentials and not config.api_key))
        sent = request.raw if raw is None else raw
        read = neutral if api is Api.CHAT else draft.request  # a chat's outline leaves some encrypted state unread
        may_be_signed = not isinstance(read, ChatRequest) or read.had_reasoning
        translation.has_signed_reasoning = may_be_signed and has_signed_reasoning(path, sent)
        if client_key:
            provider.put_key(headers, client_key)
            return translation
        waiting = provider.authorize(Outgoing(request.method, self.origin + path, headers, sent))
        return translation if waiting is None else _after(waiting, translation)

    def _translated(
        self,
        api: Api,
        model: str,
        request: InferenceRequest,
        signers: Collection[str],
        body: Json,
        *,
        is_trial: bool = False,
    ) -> Draft:
        neutral = self._read(COUNTED_API.get(api, api), model, body, request, signers)
        call, dropped = self._count(api, neutral, request) if api in COUNTED_API else self._translate(neutral)
        return Draft(call, neutral, dropped)

    def _read(self, api: Api, model: str, body: Json, request: InferenceRequest, signers: Collection[str]) -> Request:
        read = FORMATS[api].reader(self.provider.context) if api in FORMATS else None
        if read is None:
            message = f"{PATHS[api]} cannot be translated for this model's backend ({self.config.provider})."
            raise Reject(400, message, code="not_translatable")
        if request.content_type == "multipart/form-data":
            raise Reject(400, "The request body must be a JSON object.", code="invalid_json")
        neutral = read(body)
        neutral.api, neutral.model = api, model
        neutral.stream = neutral.stream or request.dialect.always_streams
        if isinstance(neutral, ChatRequest):
            self._settings.complete(neutral)
            neutral.rules = self.provider.model_table.rules(model)
            fit(neutral, signers)
        return neutral

    def _translate(self, request: Request) -> tuple[Call, list[str]]:
        """Also gives the names to report."""
        call, lost = self._call(request), request.lost()
        if lost or request.extra:
            if isinstance(request, GenerationRequest):
                provide_by_cutting(request, lost, request.asked_stops or request.stop)
            request.refuse_lost_meaning(lost, self.provider.model_table.rules(request.model))
        return call, request.dropped(lost)

    def _call(self, request: Request) -> Call:
        if isinstance(request, ChatRequest):
            if request.lacks:
                raise untranslatable(request.lacks)
            return self.provider.chat(request)
        if isinstance(request, CompletionsRequest):
            return self.provider.completions(request)
        assert isinstance(request, EmbeddingsRequest)
        return self.provider.embeddings(request)

    def _count(self, api: Api, neutral: Request, request: InferenceRequest) -> tuple[Call, list[str]]:
        assert isinstance(neutral, ChatRequest)
        neutral.stream = False
        if call := self.provider.count_tokens(neutral):
            return call, neutral.dropped()
        raise estimated_answer(api, request)

    def _passed_bytes(self, request: InferenceRequest, body: Json) -> bytes | None:
        """The bytes of a body in the client's own format, or None if those of the request will do."""
        given = skim(request)
        if body.keys() == given.keys() and all(map(is_, map(given.get, body), body.values())):
            return request.raw if "content-encoding" in request.headers else None
        if request.content_type != "multipart/form-data":
            return dump_json(body)
        headers = Headers({"content-type": request.headers["content-type"]})
        form = InferenceRequest(headers, request.dialect, request.raw, self.provider.limits)
        form.body = body
        return form.raw

    def _path(self, relative: str, client_query: list[str]) -> str:
        path, _, query = relative.partition("?")
        if self._version and path.startswith(self._version):
            path = path[len(self._version) - 1 :]
        if not (query or self._base_query or client_query):
            return self._base_path + path or "/"
        # Of two parameters with one name, the configured one stays.
        parameters: dict[str, list[str]] = {}
        for source in (client_query, query.split("&"), self._base_query.split("&")):
            named: dict[str, list[str]] = {}
            for pair in filter(None, source):
                named.setdefault(parameter_name(pair), []).append(pair)
            parameters |= named
        return f"{self._base_path + path or '/'}?{'&'.join(pair for pairs in parameters.values() for pair in pairs)}"

    def _report(self, dropped: Sequence[str]) -> str:
        """The value for x-gateway-dropped-fields. The names are the client's, so they are escaped and bounded."""
        names = [quote(name[:64], safe="", errors="replace")[:96] for name in dropped[:_MAX_NAMED_FIELDS]]
        listed = ", ".join(names + ["..."] * (len(dropped) > _MAX_NAMED_FIELDS))
        if self._strict:
            raise Reject(400, f"The backend for this model cannot take: {listed}.", code="unsupported_parameter")
        return listed


def _client_query(request: InferenceRequest) -> list[str]:
    query = request.headers.get(":path", "").partition("#")[0].partition("?")[2]
    return split_keys(query)[1] if query else []


async def _after(waiting: Awaitable[None], translation: BackendTranslation) -> BackendTranslation:
    await waiting
    return translation
