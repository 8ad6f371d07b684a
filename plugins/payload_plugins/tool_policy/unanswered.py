"""Denied calls in stored streams and conversations, where no id can carry them to the next turn."""

from collections.abc import Awaitable
from hashlib import sha256
from typing import Any

from payload_plugins.common.expiring_table import ExpiringTable
from payload_processor import CycleState, PluginContext, dump_json, load_json
from payload_processor.internal import RemovedCall, add_outputs, peek, skim

FILE = "denied-calls-1.sqlite"


class Unanswered:
    """The calls under each client's response or conversation."""

    def __init__(self, context: PluginContext) -> None:
        self.table = ExpiringTable(context, FILE, table="denied", column="calls", name_bytes=32, holds="denied calls")

    def find(self, client: str | None, id: str) -> list[RemovedCall]:
        return [RemovedCall(*call) for call in load_json(self.table.find(_name(client, id)) or b"[]")]

    async def keep(self, client: str | None, id: str, calls: list[RemovedCall]) -> None:
        """In place of what was kept."""
        await self.table.keep(_name(client), [(_name(client, id), dump_json([list(call) for call in calls]))])

    def catch_up(self, client: str | None) -> Awaitable[None] | None:
        return self.table.catch_up(_name(client))


def _name(*parts: str | None) -> bytes:
    return sha256(ascii(parts).encode()).digest()


class StoredTurn:
    """Serves one Responses request."""

    def __init__(self, state: CycleState, unanswered: Unanswered) -> None:
        self._state, self._unanswered = state, unanswered
        body = skim(state.request)
        given = body.get("conversation")
        self._under = str((given.get("id") if isinstance(given, dict) else given) or "")
        self._is_stored_stream = not self._under and state.request.stream and body.get("store") is not False
        self._denied: list[RemovedCall] = []
        self._earlier = self._under or str(body.get("previous_response_id") or "")
        self._has_answered_conversation = False

    def answer_earlier(self) -> Awaitable[None] | None:
        """Adds outputs for the calls that were denied in the turn before."""
        if not self._earlier:
            return None
        if (catching_up := self._unanswered.catch_up(self._state.client)) is not None:
            return self._answer_after(catching_up)
        self._answer()
        return None

    async def _answer_after(self, catching_up: Awaitable[None]) -> None:
        await catching_up
        self._answer()

    def _answer(self) -> None:
        if calls := self._unanswered.find(self._state.client, self._earlier):
            add_outputs(self._state.request.body, calls)
            self._has_answered_conversation = bool(self._under)

    def begin(self, response_id: str) -> Awaitable[None] | None:
        """The provider has taken the request, so a conversation now holds the answers."""
        if self._is_stored_stream:
            self._under = response_id
        return self._unanswered.keep(self._state.client, self._under, []) if self._has_answered_conversation else None

    def note_denied(self, call_id: str, name: str) -> None:
        if self._under:
            is_custom = _has_custom_tool(peek(self._state.request), name)
            self._denied.append(RemovedCall("custom_tool_call" if is_custom else "function_call", call_id))

    def end(self) -> Awaitable[None] | None:
        return self._unanswered.keep(self._state.client, self._under, self._denied) if self._denied else None


def _has_custom_tool(holder: Any, name: str) -> bool:
    match holder:
        case {"type": "custom", "name": its_name}:
            return bool(its_name == name)
        case {"tools": list(tools)}:
            return any(_has_custom_tool(tool, name) for tool in tools)
    return False
