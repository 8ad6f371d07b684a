"""The parameters of `tool-policy`."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from payload_plugins.guards.actions import Action
from payload_plugins.guards.scope import Unreadable
from payload_plugins.tool_policy.arguments import Condition
from payload_processor import Parameters, Secret

Side: TypeAlias = Literal["mcp", "model"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_Globs = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1), BeforeValidator(_as_list)]


class RuleConfig(Parameters):
    side: Literal["mcp", "model", "both"] = "mcp"
    """`mcp` is requests to MCP servers. `model` is the tools that a model is offered, and its calls of them."""
    clients: _Globs | None = None
    """Whom the rule is for, as globs. By default everyone."""
    users: _Globs | None = None
    """The same for users."""
    servers: _Globs | None = None
    """The MCP servers that the rule is for, as globs. By default all."""
    allow: _Globs | None = None
    """Tools, as globs. Also `prompt:NAME`, `resource:URI` and `method:NAME`. A lone `*` is all of these."""
    deny: _Globs | None = None
    """The same. Within one rule, it goes before `allow`."""
    arguments: dict[str, Condition] = Field(default_factory=dict)
    """Conditions that a call must all meet, by argument. `a.b` leads into an object, and `a.*` into a list."""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.allow is None and self.deny is None:
            raise ValueError("a rule needs allow or deny")
        if self.arguments and self.allow and self.deny:
            raise ValueError("a rule with arguments takes either allow or deny; make two rules of it")
        if self.servers and self.side != "mcp":
            raise ValueError("this rule can never match a model's call, which names no server; remove servers or side")
        return self

    @property
    def sides(self) -> tuple[Side, ...]:
        return ("mcp", "model") if self.side == "both" else (self.side,)


class ToolPolicyParameters(Parameters):
    rules: list[RuleConfig] = Field(min_length=1)
    """The first that matches decides, and what none matches is denied. A side that has no rule is left alone."""
    action: Action = "block"
    """`log` counts and logs what would have been denied, and changes nothing."""
    unreadable: Unreadable = "refuse"
    """What to do with a model's traffic whose calls cannot be read, such as a WebSocket or a background response."""
    redis: Secret | None = None
    """The URL of a Redis through which replicas share the denied calls of stored responses. By default the ledger's."""
