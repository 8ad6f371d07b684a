"""The `client-keys` plugin: saying who sent each request."""

from collections.abc import Awaitable, Sequence
from time import time

from payload_plugins.clients.credentials import take_keys
from payload_plugins.clients.keys import digest_of
from payload_plugins.clients.meter import Meter
from payload_plugins.clients.parameters import ANYONE_ELSE, MAX_NAME_CHARS, ClientConfig, ClientKeysParameters
from payload_plugins.clients.permissions import UpstreamRoutes, check_models
from payload_plugins.clients.roster import Client, Grant, Roster
from payload_plugins.clients.upstream_state import UpstreamState
from payload_plugins.common.destinations import Router
from payload_plugins.common.stored.references import Keeping
from payload_plugins.common.stored.seals import Seals
from payload_plugins.tokens import usage_page
from payload_processor import CycleState, InferenceRequest, PluginContext, Reject
from payload_processor.internal import known_caller

_DIGITS_OF_A_KEY_NAME = 8
_LOGIN_DISCOVERY = ("/.well-known/oauth-", "/.well-known/openid-configuration")


class ClientKeys:
    """Admits only known clients, keeps each to its models and budgets, and counts what each uses.

    Wherever it is listed, it checks every request before any other plugin sees it.
    """

    def __init__(self, parameters: ClientKeysParameters, context: PluginContext) -> None:
        self._context = context
        self._key_headers = parameters.key_headers
        self._identity_header = parameters.identity_header
        self.authenticates = not parameters.identity_header  # a header is only as good as the proxy that sets it
        self.follows_a_file = parameters.clients_file is not None
        self.ledger_redis = parameters.redis
        self._parameters = parameters
        self._meter: Meter | None = None
        self._started: list[Roster] = context.shared(Roster, list)  # of each config that still serves, oldest first
        self._roster = Roster(parameters, context, self._check)
        self.unused_hooks = () if self._roster.any(lambda client: client.models) else ("pre_process",)
        self.private_headers = [name for name in (parameters.identity_header, parameters.user_header) if name]

    def _check(self, clients: Sequence[ClientConfig]) -> None:
        for client in clients:
            if client.name == ANYONE_ELSE and not self._identity_header:
                raise ValueError(f'a client named "{ANYONE_ELSE}" needs identityHeader')
            for holder in (client, *client.users):
                if self._identity_header and holder.keys:
                    raise ValueError(f'"{holder.name}" has keys, but with identityHeader it is Envoy that checks them')
                is_named_by_header = self._identity_header or holder.name == ANYONE_ELSE
                if holder is not client and is_named_by_header and not self._parameters.user_header:
                    raise ValueError(f'the user "{holder.name}" needs userHeader, which names it')
                if holder.budgets and not self._parameters.count_usage:
                    raise ValueError(f'"{holder.name}" has budgets, which need countUsage: true')
                if self._meter and any("cost" in budget.sizes for budget in holder.budgets):
                    self._meter.need_prices(holder.name)

    def link(self) -> None:
        context, roster = self._context, self._roster
        if sum(isinstance(member.plugin, ClientKeys) for member in context.plugins.values()) > 1:
            raise ValueError("a config takes one client-keys, since the first removes the key; list all clients in it")
        if self._parameters.count_usage:
            self._meter = Meter(self, roster, self._parameters, context)
            context.attach(self._meter)
            for client in roster.clients:
                if client.pays:
                    self._meter.need_prices(client.user or client.name)
            if (count := sum(client.user is None for client in roster.clients)) > context.limits.max_label_values:
                problem = 'metrics name %d of the %d clients, and count the rest as "other"; raise --max-label-values'
                context.logger.warning(problem, context.limits.max_label_values, count)
        if not self.unused_hooks:
            context.attach(UpstreamRoutes())
        keeping = Keeping(Seals(context.derive_key("stored ids")), self._parameters.share_stored_state)
        if self._meter or not keeping.is_shared:  # or it alone would have every reply read
            context.attach(UpstreamState(keeping, context.limits))
        for member in context.plugins.values():
            if isinstance(member.plugin, Router):
                member.plugin.keeping = keeping

    def describe_prices(self) -> tuple[list[tuple[str, str]], list[str]]:
        return self._meter.describe_prices() if self._meter else ([], [])

    def admitted_names(self) -> tuple[set[str] | None, set[str] | None]:
        """Of clients, and of users. None where a header may bring any name."""
        listed = self._roster.clients
        clients, users = {one.name for one in listed}, {one.user for one in listed if one.user}
        return None if ANYONE_ELSE in clients else clients, None if self._parameters.user_header else users

    def revoke_unlisted(self, refused: str) -> None:
        self._roster.revoke_unlisted(refused)

    def start(self) -> None:
        self._roster.start()
        self._started.append(self._roster)

    async def close(self) -> None:
        if self._roster in self._started:
            self._started.remove(self._roster)
        await self._roster.close()

    def process_request_headers(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if self._context.offline and (caller := known_caller(state)):
            client, state.key_name = self._listed(caller[0], caller[1]), caller[2]
        elif self._identity_header:
            client = self._named_in(self._identity_header, request)
        else:
            client = self._owner_of_key(state, request)
        state[self], state.client, state.user, state.allowed_models = client, client.name, client.user, client.models
        if request.path in usage_page.PATHS:
            declared = (member.plugin for member in self._context.plugins.values())
            return usage_page.answer_usage(state, [self._meter, *declared])
        return None

    def check_again(self, state: CycleState) -> None:
        """For a stream that may outlast its key. The newest config decides."""
        roster = self._started[-1]
        if digest := state.get(Grant):
            grant = roster.by_digest(digest)
            client = grant.client if grant and grant.expires_at > time() else None
        else:
            client = roster.by_name(state.client or "", state.user)
        if client is None or (client.name, client.user) != (state.client, state.user):
            raise _unauthorized("This API key is no longer valid.", "invalid_api_key")

    def pre_process(self, state: CycleState, request: InferenceRequest) -> None:
        if state.allowed_models is not None:
            check_models(request, state.allowed_models)

    def _owner_of_key(self, state: CycleState, request: InferenceRequest) -> Client:
        """A client may send a placeholder beside its key, as agents that have two settings for one do."""
        owner = expired = None
        keys = take_keys(request.headers, self._key_headers)
        for key in keys:
            if not (key and (grant := self._roster.by_digest(digest := digest_of(key)))):
                continue
            client, key_name = grant.client, grant.key_name or digest[:_DIGITS_OF_A_KEY_NAME]
            if grant.expires_at <= time():
                expired = client.name, client.user, key_name
                continue
            state[Grant] = digest
            if owner is None:
                owner, state.key_name = client, key_name
            elif (client.name, client.user) != (owner.name, owner.user):
                state.key_name = None
                raise _unauthorized("The request has the keys of two different clients or users.", "ambiguous_api_key")
        if owner:
            return owner
        if expired:  # so that the access log says whom to give a new one
            state.client, state.user, state.key_name = expired
            raise _unauthorized("This API key has expired.", "expired_api_key")
        if any(keys):
            raise _unauthorized("This API key is not known to the gateway.", "invalid_api_key")
        if request.path.startswith(_LOGIN_DISCOVERY):  # a 401 would send an MCP client on to look for a login page
            raise Reject(404, "This gateway takes API keys, and has no OAuth login.", code="no_oauth")
        header = self._key_headers[0]
        example = f"{header}: {'Bearer ' * (header == 'authorization')}KEY"
        raise _unauthorized(f'The request has no API key. Send one as "{example}".', "missing_api_key")

    def _named_in(self, header: str, request: InferenceRequest) -> Client:
        if not (name := _only_value(request, header)):
            raise _unauthorized(f"The request has no {header} header to name its client.", "missing_client")
        user_header = self._parameters.user_header
        user = _only_value(request, user_header) if user_header else None
        if user is None and self._roster.limits_every_user(name):
            raise _unauthorized(f"The request has no {user_header} header to name its user.", "missing_user")
        return self._listed(name, user)

    def _listed(self, name: str, user: str | None) -> Client:
        client = self._roster.by_name(name, user) if max(len(name), len(user or "")) <= MAX_NAME_CHARS else None
        if client is None:
            raise _unauthorized("This client is not known to the gateway.", "unknown_client")
        return client


def _only_value(request: InferenceRequest, header: str) -> str | None:
    values = request.headers.get_all(header)
    if len(values) > 1:  # one of them may be the client's own, beside the one from authentication
        raise _unauthorized(f"The request has more than one {header} header.", "ambiguous_client")
    return (values[0].strip() or None) if values else None


def _unauthorized(message: str, code: str) -> Reject:
    return Reject(401, message, code=code, headers={"www-authenticate": "Bearer"})
