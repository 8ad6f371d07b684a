"""A policy over the tool calls of one reply. It sees only events, so it is the same for every client API."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from payload_plugins.tool_policy.rules import Access, Permissions, Verdict
from payload_plugins.tool_policy.unanswered import StoredTurn
from payload_processor import (
    Completed,
    Event,
    PartEnded,
    Reject,
    Signature,
    TextDelta,
    ToolCallDelta,
    load_json,
)
from payload_processor.internal import Arguments, PartKey, UnreadCall, repeats_a_key, tool_name
from payload_processor.streaming import Limits, StateBudget

_NOTICE_PARTS = 2**19  # numbers from here on belong to no part of a backend's


@dataclass(slots=True)
class _Call:
    """`passes` is None until it is decided. Until then its deltas wait, joined."""

    first: ToolCallDelta | None = None
    id: str = ""
    name: str = ""
    texts: list[str] = field(default_factory=list)
    signatures: list[Event] = field(default_factory=list)
    arguments: Arguments = field(default_factory=Arguments)
    passes: bool | None = None
    was_read: bool = False  # its arguments decided, so no more of them may follow

    @property
    def full_name(self) -> str:
        return tool_name(self.first.namespace if self.first else "", self.name)


class ModelCalls:
    """A call that its name allows flows on. One with a rule on its arguments waits until they are whole.

    `stops` is told each verdict, and says whether the call is to be replaced with a notice.
    """

    turn: StoredTurn | None = None

    def __init__(self, permissions: Permissions, stops: Callable[[str, Verdict], bool], limits: Limits) -> None:
        self._permissions = permissions
        self._stops = stops
        self._budget = StateBudget(limits)
        self._calls: dict[tuple[int, int], _Call] = {}
        self._notices = 0

    def process(self, event: Event) -> list[Event] | None:
        if type(event) is ToolCallDelta:
            return self._on_delta(self._calls.setdefault((event.part, event.choice), _Call()), event)
        if isinstance(event, Signature) and event.kind is ToolCallDelta:
            call = self._calls.setdefault((event.part, event.choice), _Call())
            if call.passes is None:
                self._budget.add(len(event.value))
                call.signatures.append(event)
            return None if call.passes else []
        if isinstance(event, PartEnded) and event.kind is ToolCallDelta:
            if (ended := self._calls.get((event.part, event.choice))) is None or ended.passes:
                return None
            return [*self._decide(ended), *[event] * bool(ended.passes)]
        if isinstance(event, UnreadCall):
            self._check_unread(event)
        if isinstance(event, Completed):
            return [*(made for call in self._calls.values() for made in self._decide(call)), event]
        return None

    def lets_through(self, key: PartKey) -> bool:
        """Whether more text of this part needs no look."""
        kind, part, choice = key
        call = self._calls.get((part, choice))
        return kind is not ToolCallDelta or (call is not None and bool(call.passes) and not call.was_read)

    def _on_delta(self, call: _Call, delta: ToolCallDelta) -> list[Event] | None:
        if delta.is_hosted and call.first is None:  # the provider runs it, so only the request could stop it
            call.first, call.passes = delta, True
        elif call.passes:
            self._check_late(call, delta)
        if call.passes is not None:
            return None if call.passes else []
        is_first = call.first is None and not call.signatures
        call.first, call.id, call.name = call.first or delta, call.id or delta.id, call.name + delta.name
        self._budget.add(len(delta.text) + len(delta.name))
        call.texts.append(delta.text)
        call.arguments.add(delta.text)
        if not self._is_ripe(call):
            return []
        made = self._decide(call)
        return None if call.passes and is_first else made

    def _is_ripe(self, call: _Call) -> bool:
        access = self._permissions.access(call.full_name) if call.name else Access.BY_ARGUMENTS
        if access is Access.BY_ARGUMENTS:
            opening = (
                next((text.lstrip() for text in call.texts if text.strip()), "") if call.arguments.is_whole else ""
            )
            return bool(call.name) and opening.startswith("{")
        return access is Access.FREE or not call.arguments.is_empty  # before those, more of the name may come

    def _decide(self, call: _Call) -> list[Event]:
        if call.passes is not None or call.first is None:
            return []
        name, text = call.full_name, "".join(call.texts)
        self._budget.add(-len(text))
        call.texts.clear()
        call.was_read = self._permissions.access(name) is Access.BY_ARGUMENTS
        verdict = self._permissions.judge(name, _parsed(text) if call.was_read else {})
        call.passes = not self._stops(name, verdict)
        if call.passes:
            return [*call.signatures, replace(call.first, text=text, id=call.id, name=call.name)]
        if self.turn:
            self.turn.note_denied(call.id, call.name)
        self._notices += 1
        part, choice = _NOTICE_PARTS + self._notices, call.first.choice
        notice = f"\n[{verdict.reason} The call was not made.]\n"
        return [TextDelta(notice, part, choice), PartEnded(TextDelta, part, choice)]

    def _check_unread(self, call: UnreadCall) -> None:
        """Its tool was not in the request unless it is allowed, but a stored prompt may have offered it."""
        allowed = (name for name in call.tools if self._permissions.access(name) is Access.FREE)
        name = next(allowed, call.tools[0])
        if self._stops(name, verdict := self._permissions.judge(name)):
            raise Reject(403, verdict.reason, code="tool_not_allowed")

    def _check_late(self, call: _Call, delta: ToolCallDelta) -> None:
        """A call that has left cannot be taken back, but a client runs none of a reply that ends in an error."""
        call.name += delta.name
        names = (call.full_name, delta.name) if delta.name else ()  # some clients join names, and some keep the last
        is_renamed = any(self._permissions.access(name) is not Access.FREE for name in names)
        if is_renamed or (call.was_read and delta.text.strip()):
            reason = "The model changed a tool call after the gateway's tool policy had allowed it."
            if self._stops(call.full_name, Verdict("unreadable", reason)):
                raise Reject(403, reason, code="tool_not_allowed")
            call.was_read = False


def _parsed(text: str) -> Any:
    """A tool that takes free text has the one argument `input`. Of two equal keys, a client might read either."""
    if not text.lstrip().startswith("{"):
        return {"input": text} if text.strip() else {}
    try:
        value = load_json(text)
    except ValueError:
        return None
    return None if repeats_a_key(text.encode("utf-8", "surrogatepass"), value) else value
