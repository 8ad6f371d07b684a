"""What `recall` needs to know about the conversations of each client API."""

from collections.abc import Callable
from dataclasses import dataclass

from payload_plugins.translate.fitting.state import BILLING_HEADER
from payload_plugins.translate.neutral import GAP, Json


@dataclass(frozen=True, slots=True)
class Rounds:
    gap: tuple[Json, Json] = ({"role": "assistant", "content": GAP}, {"role": "user", "content": GAP})
    # The body without what differs in each request and has no bearing on the turns.
    steady: Callable[[Json], Json] = lambda body: body


def _without_billing_line(body: Json) -> Json:
    match body.get("system"):
        case [{"text": str(text)} as first, *rest] if text.startswith(BILLING_HEADER):
            return {**body, "system": [{**first, "text": [text.partition("\n")[2]]}, *rest]}
    return body


def _without_turn_ids(body: Json) -> Json:
    return {**body, "client_metadata": None} if "client_metadata" in body else body


CHAT_ROUNDS = Rounds()
MESSAGES_ROUNDS = Rounds(steady=_without_billing_line)
RESPONSES_ROUNDS = Rounds(steady=_without_turn_ids)
GEMINI_ROUNDS = Rounds(({"role": "model", "parts": [{"text": GAP}]}, {"role": "user", "parts": [{"text": GAP}]}))
