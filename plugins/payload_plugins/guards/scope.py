"""Which traffic a guard covers, and refusing that of it which it cannot read."""

from collections.abc import Collection
from functools import partial
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from payload_plugins.common.globs import Globs
from payload_plugins.common.mcp_servers import server_names
from payload_plugins.guards.actions import Action, Direction, Findings
from payload_processor import CycleState, InferenceRequest, InferenceResponse, Parameters, PluginContext, Text
from payload_processor.internal import Follow, skim, suggest_or_list

Directions = Annotated[list[Direction], Field(min_length=1)]
Unreadable: TypeAlias = Literal["refuse", "pass"]
_HOOKS: dict[str, Direction] = {
    "process_request": "request",
    "process_response_headers": "response",
    "process_response_event": "response",
    "process_mcp_message": "response",
}


class TrafficParameters(Parameters):
    mcp_servers: list[str] = Field(default=["*"])
    """The MCP servers to guard, as globs."""
    model_traffic: bool = True
    """`false` guards only those MCP servers."""

    @model_validator(mode="after")
    def _guards_something(self) -> Self:
        if not (self.model_traffic or self.mcp_servers):
            raise ValueError("with modelTraffic: false and no mcpServers, there is nothing to guard")
        return self


class Guard:
    reads_all_text = True
    refuses_requests = False  # for what their texts say

    def __init__(
        self,
        context: PluginContext,
        traffic: TrafficParameters,
        directions: Collection[Direction],
        unreadable: Unreadable,
        action: Action,
        *,
        restores: bool = False,
    ) -> None:
        self.findings = Findings(context, action)
        self._context = context
        self._mcp_servers = Globs(traffic.mcp_servers)
        self.guards_models = traffic.model_traffic
        self.reads_requests = "request" in directions
        self.reads_replies = "response" in directions
        self._refuses = unreadable == "refuse"
        edits_replies = self.reads_replies or restores
        self.needs_both_directions = self.reads_requests and edits_replies
        used = {
            "process_request": self.reads_requests or self._refuses,
            "process_response_headers": self._refuses and not self.reads_requests,
            "process_response_event": edits_replies and self.guards_models,
            "process_mcp_message": edits_replies and bool(traffic.mcp_servers),
        }
        self.unused_hooks = {hook for hook, is_used in used.items() if not is_used}
        self.observes_only = action == "log"
        for hook, direction in _HOOKS.items() if self.observes_only else ():
            if used[hook]:
                setattr(self, hook, self.findings.on_trial(getattr(self, hook), direction))

    def link(self) -> None:
        known = server_names(self._context)
        for glob in self._mcp_servers.globs:
            if glob != "*" and not any(name in Globs([glob]) for name in known):
                raise ValueError(f'mcpServers: the config has no MCP server "{glob}"{suggest_or_list(glob, known)}')

    def covers(self, message: InferenceRequest | InferenceResponse) -> bool:
        server = message.dialect.mcp_server
        return server in self._mcp_servers if server else self.guards_models

    async def objection_to(self, text: Text) -> str | None:
        """Treats the text as one of a request, but records nothing. Gives the rule by which it would refuse."""
        return None

    def process_response_headers(self, state: CycleState, response: InferenceResponse) -> None:
        """A guard for replies alone may be listed for replies alone, and has then not seen the request."""
        if not state.get((self, "checked")) and self.covers(response):
            self.refuse_unreadable(state, state.request)

    def _acting_on(self, state: CycleState, follow: Follow | None) -> Follow | None:
        """Under `action: log`, a follower is on trial as its hook is."""
        if follow is None or not self.observes_only:
            return follow
        return partial(self.findings.on_trial(lambda _, text: follow(text), "response"), state)

    def refuse_unreadable(self, state: CycleState, request: InferenceRequest) -> None:
        if not self._refuses:
            return
        if not self.reads_requests:
            state[self, "checked"] = True
        elif problem := request.unreadable:
            raise self.findings.unreadable("request", problem)
        if self.reads_replies and (problem := _reply_problem(request)):
            raise self.findings.unreadable("response", problem)


def _reply_problem(request: InferenceRequest) -> str | None:
    if request.is_upgrade:
        return "it upgrades the connection"
    if not request.dialect.is_known:
        return request.dialect.unreadable_reply({}) or request.unreadable
    return request.dialect.unreadable_reply(skim(request))
