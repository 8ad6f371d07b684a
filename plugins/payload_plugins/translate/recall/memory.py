"""Which requests go through the memory, and what keeps their entries apart."""

import secrets
from collections.abc import Sequence
from typing import cast

from payload_plugins.common.askers import asker_of
from payload_plugins.translate.draft import Draft, Write
from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.formats import FORMATS
from payload_plugins.translate.neutral import Json
from payload_plugins.translate.provider import Provider
from payload_plugins.translate.recall.conversation import Conversation
from payload_processor import CycleState, dump_json
from payload_processor.internal import (
    WireDialect,
    divide,
    history_of,
    is_new,
    is_worth_recognising,
    recollection_of,
    skim,
    unfold,
)

_LEAST_RUNS = 3  # fewer are written more quickly than they are tried


class Memory:
    """Serves all requests of one backend."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._memory = recollection_of(provider.context)
        self._token = secrets.token_hex(8)  # two plugins may each have a backend of one name

    def draft(
        self, state: CycleState, api: Api, body: Json, write: Write, target: Sequence[str], is_passed: bool
    ) -> Draft | None:
        """What `write` gives for `body`, or None if it must be asked. `target` names all else that this depends on."""
        request = state.request
        if not is_worth_recognising(request) or (form := FORMATS.get(api)) is None or form.rounds is None:
            return None
        dialect = cast(WireDialect, request.dialect)
        turns = body.get(dialect.turns_field)
        # Nothing is known of how another package's provider writes its turns.
        if type(turns) is not list or not (form.outline if is_passed else self._provider.name_in_table):
            return None
        scope = dump_json([asker_of(state), state.user, self._token, api, is_passed, *target])
        if is_new(self._memory, scope, turns):
            return None
        is_as_given = skim(request).get(dialect.turns_field) is turns
        history = history_of(request) if is_as_given else divide(dialect, turns)
        if len(history.runs) < _LEAST_RUNS:
            return None
        draft = Conversation(body, history, dialect, form.rounds, write, self._memory.bulky, scope).draft()
        if draft and is_passed and self._provider.reads_turns(api):
            unfold(draft.call.body[dialect.turns_field])
        return draft
