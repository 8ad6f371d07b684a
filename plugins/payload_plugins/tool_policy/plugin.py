"""The `tool-policy` plugin."""

from collections.abc import Awaitable
from contextlib import nullcontext, suppress
from functools import partial

from payload_plugins.clients.plugin import ClientKeys
from payload_plugins.common.mcp_servers import server_names
from payload_plugins.tool_policy.decisions import Decisions
from payload_plugins.tool_policy.mcp_side import filter_lists, uses
from payload_plugins.tool_policy.mistakes import unknown_names, unreachable
from payload_plugins.tool_policy.model_calls import ModelCalls
from payload_plugins.tool_policy.parameters import Side, ToolPolicyParameters
from payload_plugins.tool_policy.rules import Access, Permissions, Verdict, rules_of
from payload_plugins.tool_policy.unanswered import StoredTurn, Unanswered
from payload_processor import (
    Completed,
    CycleState,
    Event,
    InferenceRequest,
    InferenceResponse,
    McpCall,
    McpMessage,
    PluginContext,
    Reject,
    Started,
    TextDelta,
)
from payload_processor.internal import (
    Follow,
    PartFollower,
    PartKey,
    is_built_in_class,
    keep_text,
    look_for_edits,
    may_offer_tools,
    skim,
)

_TOOL_FIELDS = ("tools", "toolconfig", "functions")


class ToolPolicy(PartFollower):
    """Says who may use which tools, with which arguments: on MCP servers, and in models' replies.

    Clients and models are shown only the tools that they may call. In a reply, a short text replaces a denied call.
    """

    needs_both_directions = True
    governs_tools = True

    def __init__(self, parameters: ToolPolicyParameters, context: PluginContext) -> None:
        self._context = context
        self._rules = rules_of(parameters.rules)
        self._sides = {side for rule in self._rules for side in rule.sides}
        self._refuses_unreadable = parameters.unreadable == "refuse"
        self._decisions = Decisions(context, parameters.action)
        self._unanswered, self._redis = Unanswered(context), parameters.redis
        self.observes_only = parameters.action == "log"
        self.unused_hooks = set() if "model" in self._sides else {"process_response_event"}
        if "mcp" not in self._sides or self.observes_only:
            self.unused_hooks.add("process_mcp_message")

    def link(self) -> None:
        if mistakes := [*unreachable(self._rules, server_names(self._context)), *self._unknown_callers()]:
            raise ValueError("; and ".join(dict.fromkeys(mistakes)))
        self._unanswered.table.share_through(self._redis)

    def _unknown_callers(self) -> list[str]:
        plugins = [member.plugin for member in self._context.plugins.values()]
        keys = next((plugin for plugin in plugins if isinstance(plugin, ClientKeys)), None)
        if keys is None:
            if any(not is_built_in_class(type(plugin)) for plugin in plugins):
                return []  # it may be the one that names clients
            named = (rule.label for rule in self._rules if rule.clients or rule.users)
            return [f"{label} can never match: no plugin says who a client is; add client-keys" for label in named]
        unknown: list[str] = []
        clients, users = keys.admitted_names()
        for rule in self._rules:
            unknown += () if clients is None else unknown_names(rule, "client", rule.clients, clients)
            unknown += () if users is None else unknown_names(rule, "user", rule.users, users)
        if not keys.follows_a_file:
            return unknown
        for line in unknown:  # a file of clients changes by itself, and must not keep the gateway from starting
            self._context.logger.warning("for now, %s", line)
        return []

    def process_request(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if (call := request.mcp) is not None:
            if "mcp" in self._sides:
                self._check_call(state, call)
        elif "model" in self._sides:
            return self._limit_offer(state, request)
        return None

    def process_mcp_message(self, state: CycleState, message: McpMessage) -> None:
        filter_lists(message.result, state[self])

    def process_response_event(
        self, state: CycleState, response: InferenceResponse, event: Event
    ) -> Awaitable[list[Event] | None] | list[Event] | None:
        if type(event) is TextDelta or (calls := state.get(self)) is None:
            return None
        made: list[Event] | None = calls.process(event)
        if (turn := calls.turn) and isinstance(event, Started | Completed):
            saving = turn.begin(event.id) if isinstance(event, Started) else turn.end()
            return made if saving is None else _after(saving, made)
        return None if self.observes_only else made

    def follow_part(self, state: CycleState, response: InferenceResponse, key: PartKey) -> Follow | None:
        calls: ModelCalls | None = state.get(self)
        return keep_text if calls is None or calls.lets_through(key) else None

    async def close(self) -> None:
        await self._unanswered.table.close()

    def _permissions(self, state: CycleState, side: Side, server: str = "") -> Permissions:
        return Permissions(self._rules, side, state.client, state.user, server)

    def _check_call(self, state: CycleState, call: McpCall) -> None:
        permissions = state[self] = self._permissions(state, "mcp", call.server)
        for kind, name in uses(call):
            verdict = permissions.judge(name, call.arguments, kind)
            if self._decisions.stops(state, "mcp", name if kind == "tool" else call.method, verdict):
                is_listed = permissions.access(name, kind) is not Access.NONE
                raise Reject(403 if is_listed else 404, verdict.reason, code="tool_not_allowed")

    def _limit_offer(self, state: CycleState, request: InferenceRequest) -> Awaitable[None] | None:
        if not request.dialect.is_known:
            self._refuse_unreadable(state, _why_unknown_api_matters(request))
            return None
        permissions, stops = self._permissions(state, "model"), partial(self._decisions.stops, state, "model")
        calls = state[self] = ModelCalls(permissions, stops, self._context.limits)
        if request.dialect.endpoint == "openai-responses" and not self.observes_only:
            calls.turn = StoredTurn(state, self._unanswered)
        needs_reply = False

        def keeps(name: str, calls_are_seen: bool) -> bool:
            nonlocal needs_reply
            access = permissions.access(name)
            if access is Access.FREE or (access is Access.BY_ARGUMENTS and calls_are_seen):
                needs_reply = needs_reply or access is Access.BY_ARGUMENTS
                return True
            if self.observes_only and not calls_are_seen:  # the reply will not tell of it
                stops(name, permissions.judge(name))
            return self.observes_only

        with suppress(Reject) if self.observes_only else nullcontext():  # a trial refuses nothing
            request.check_keys()
            try:
                request.dialect.keep_tools(skim(request, may_offer_tools), keeps)
            finally:
                look_for_edits(request)
        if needs_reply:
            self._refuse_unreadable(state, request.dialect.unreadable_reply(skim(request)))
        return calls.turn.answer_earlier() if calls.turn else None

    def _refuse_unreadable(self, state: CycleState, problem: str | None) -> None:
        if problem and self._refuses_unreadable:
            reason = f"The gateway's tool policy cannot check this request: {problem}."
            if self._decisions.stops(state, "model", "", Verdict("unreadable", reason)):
                raise Reject(403, reason, code="unreadable_content")


async def _after(saving: Awaitable[None], made: list[Event] | None) -> list[Event] | None:
    await saving
    return made


def _why_unknown_api_matters(request: InferenceRequest) -> str | None:
    if request.is_upgrade:
        return "it upgrades the connection"
    try:
        offers_tools = request.method == "POST" and any(key.casefold() in _TOOL_FIELDS for key in request.body)
    except Reject:
        return "its body cannot be read"
    return "it offers tools on a path that is not that of a known API" if offers_tools else None
