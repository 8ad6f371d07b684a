"""What Envoy's access log needs from us, as dynamic metadata. It rides on replies that are sent anyway."""

from typing import Any

from payload_processor.api.errors import Reject
from payload_processor.api.resources.secrets import scrub
from payload_processor.api.state import CycleState
from payload_processor.decoding.errors import StreamError

KEY = "access"
_MAX_CHARS = 256


def note_progress(state: CycleState, model: str) -> None:
    """Envoy takes no metadata once a client has left, so the cause says so until the end replaces it."""
    state.metadata[KEY] = {**_facts(state, model), "cause": "interrupted"}


def note_end(state: CycleState, model: str, error: Reject | None) -> None:
    metadata, usage = state.metadata, state.response.usage if state.response else None
    facts = metadata[KEY] = _facts(state, model)
    if cause := _cause(state, error):
        facts["cause"] = scrub(str(cause))[:_MAX_CHARS]
    if error is not None and error.plugin:
        facts["refused_by"] = error.plugin
    if usage is not None and not state.cached:  # unless `token-usage` has said it already
        metadata.setdefault("input_tokens", usage.input_tokens)
        metadata.setdefault("output_tokens", usage.output_tokens)


def _facts(state: CycleState, model: str) -> dict[str, Any]:
    facts = {
        "client": state.client,
        "user": state.user,
        "key_name": state.key_name,
        "profile": state.profile and state.profile.name,
        "api": state.request.dialect.name,
        "model": model[:_MAX_CHARS],
        "backend": state.backend,
        "backend_model": state.backend_model,
        "attempts": len(state.attempts),
        "tried": [f"{attempt.backend}: {attempt.result or 'running'}" for attempt in state.attempts],
        "cached": state.cached,
    }
    return {name: value for name, value in facts.items() if value}


def _cause(state: CycleState, error: Reject | None) -> str | None:
    """None leaves it to Envoy, which knows why an untranslated request failed."""
    result = state.attempts[-1].result if state.attempts else ""
    if result not in ("", "ok", "abandoned") and not (error and error.plugin):
        return state.metadata.get("cause", result) if state.attempts[-1].grouped else result  # whose error was sent
    if error is None:
        return None
    return "broken" if isinstance(error, StreamError) else error.code or "refused"
