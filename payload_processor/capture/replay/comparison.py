"""How a replayed request fared differently."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from math import isclose
from typing import Any

from payload_processor.api.resources.secrets import REDACTED
from payload_processor.capture.reading import clients_reply, common_start, dialect_of, parsed
from payload_processor.capture.record import Call, Captured, Message
from payload_processor.capture.redaction import names_a_key
from payload_processor.capture.replay.player import Replayed
from payload_processor.capture.replay.sameness import MASK, real_changes
from payload_processor.testing.changes import ABSENT, shown

# Envoy, tracing and signing set these anew for each request.
_PASSING_HEADERS = re.compile(
    r":(authority|scheme)|x-envoy-.*|host|content-length|accept-encoding|x-gateway-backend|traceparent|tracestate"
    r"|baggage|b3|x-b3-.*|x-amz-(date|content-sha256)"
)
_CONTEXT_CHARS = 30


class Kind(StrEnum):
    REFUSAL = "Refusals"
    MASK = "Masks"
    PROFILE = "Profile"
    BACKEND = "Backend"
    SENT = "What the backend is sent"
    REPLY = "What the client gets"
    COST = "Cost"
    MISSING = "No recorded reply"


@dataclass(frozen=True)
class Difference:
    """Requests that change alike have the same `label`. `detail` is this request's own."""

    kind: Kind
    label: str
    detail: str = ""


def compare(old: Captured, replayed: Replayed) -> list[Difference]:
    new, found = replayed.captured, []
    if replayed.missing:
        found.append(Difference(Kind.MISSING, f"none {replayed.missing}, so what follows is not known"))
    if replayed.lacks_side_reply:
        return found
    before, after = old.summary, new.summary
    if before.profile and after.profile and before.profile != after.profile:
        found.append(Difference(Kind.PROFILE, f"{before.profile} -> {after.profile}"))
    refusal = None if replayed.missing and old.attempts and not _verdict(new) else _refusal(old, new)
    found += [refusal] if refusal else []
    if not refusal or (old.attempts and new.attempts):
        found += _route(old, new)
    if old.attempts and new.attempts:
        found += _masks("request", _added_masks(old), _added_masks(new))
        found += [it for pair in zip(old.attempts, new.attempts, strict=False) for it in _sent(*pair)]
    if not replayed.missing:
        if not refusal and "aborted" not in (before.outcome, after.outcome):
            found += _reply(old, new)
        if not isclose(before.cost or 0, after.cost or 0):
            label = "costs more" if (after.cost or 0) > (before.cost or 0) else "costs less"
            if None in (before.cost, after.cost) and not refusal:
                label = "now has a price" if before.cost is None else "no longer has a price"
            found.append(Difference(Kind.COST, label, f"{before.cost or 0:.6g} -> {after.cost or 0:.6g}"))
    return list(dict.fromkeys(found))


def _verdict(captured: Captured) -> tuple[str, str, str] | None:
    """With what the gateway ended the request, who did, and in which words."""
    summary, stage = captured.summary, captured.refusing
    if stage and (refusal := stage.refusal):
        code = "" if refusal.status == 401 else refusal.code or ""  # which of them it is depends on the key
        return f"{refusal.status} {code}".strip(), stage.plugin, refusal.message
    if summary.outcome == "refused" or summary.code == "internal_error":
        crashed = next((stage for stage in captured.stages if stage.note.startswith("raised")), None)
        by, words = (crashed.plugin, crashed.note) if crashed else ("the gateway", summary.error)
        return f"{summary.status} {summary.code or ''}".strip(), by, words
    return None


def _refusal(old: Captured, new: Captured) -> Difference | None:
    was, now = _verdict(old), _verdict(new)
    if now and not (was and was[0] == now[0] and bool(old.attempts) == bool(new.attempts)):
        instead = f", in place of {was[0]} by {was[1]}" if was else ""
        return Difference(Kind.REFUSAL, f"now refused with {now[0]} by {now[1]}{instead}", now[2])
    if was and not now:
        return Difference(Kind.REFUSAL, f"no longer refused with {was[0]} by {was[1]}", was[2])
    return None


def _place(call: Call) -> tuple[str, str, str]:
    fields = parsed(call.sent.body)
    model = fields.get("model") if isinstance(fields, dict) else None
    host = call.url.split("/")[2] if "://" in call.url else ""
    return call.backend or "the default upstream", model if isinstance(model, str) else call.model, host


def _route(old: Captured, new: Captured) -> Iterator[Difference]:
    was, now = ([_place(call) for call in captured.attempts] for captured in (old, new))
    if was != now or old.summary.cached != new.summary.cached:
        only_moved = [place[:2] for place in was] == [place[:2] for place in now]

        def named(places: list[tuple[str, str, str]], captured: Captured) -> str:
            names = [
                f"{name} ({it})" if (it := host if only_moved else model) else name for name, model, host in places
            ]
            return ", then ".join(names) or ("the cache" if captured.summary.cached else "no backend")

        yield Difference(Kind.BACKEND, f"{named(was, old)} -> {named(now, new)}")


def _masks_in(text: str) -> Counter[str]:
    """A prompt's own tags look alike, but are closed."""
    counts = Counter(found[1] for found in MASK.finditer(text))
    return Counter({name: count for name, count in counts.items() if f"</{name}>" not in text})


def _added_masks(captured: Captured) -> Counter[str]:
    """A key that the capture does not have was masked then, and cannot be now."""
    came, sent = (message.body.decode(errors="replace") for message in (captured.request, captured.attempts[0].sent))
    added = _masks_in(sent) - _masks_in(came)
    return Counter({name: count for name, count in added.items() if not (REDACTED in came and names_a_key(name))})


def _masks(where: str, old: Counter[str], new: Counter[str]) -> Iterator[Difference]:
    for name in sorted(old | new):
        if old[name] != new[name]:
            how = "more" if new[name] > old[name] else "fewer"
            yield Difference(Kind.MASK, f"{how} {name} masked in the {where}", f"{old[name]} -> {new[name]}")


def _sent(old: Call, new: Call) -> Iterator[Difference]:
    if old.backend == new.backend:
        yield from _values(Kind.SENT, "header", _lasting_headers(old.sent), _lasting_headers(new.sent))
        if old.sent.body != new.sent.body:
            yield from _values(Kind.SENT, "body", parsed(old.sent.body), parsed(new.sent.body))


def _lasting_headers(message: Message) -> dict[str, str]:
    """A cloud's credentials come in other headers offline, so none that holds a key is compared."""
    headers = message.headers.items()
    return {name: value for name, value in headers if not (_PASSING_HEADERS.fullmatch(name) or names_a_key(name))}


def _reply(old: Captured, new: Captured) -> Iterator[Difference]:
    if old.response is None or new.response is None:
        return
    if old.response.status != new.response.status:
        yield Difference(Kind.REPLY, f"status {old.response.status} -> {new.response.status}")
    elif (old.response.status or 0) >= 400 or old.response.body == new.response.body:
        return
    elif dialect_of(old).generates:
        # The recorded reply has the placeholders of its time, which a replay with another key cannot put back.
        sent = "".join(call.sent.body.decode(errors="replace") for call in old.attempts[:1])
        stale = {re.escape(found[0]) for found in MASK.finditer(sent) if found[2]}
        wild = re.compile("|".join(stale)) if stale else None
        was, now = _said(old), _said(new)
        yield from _masks("reply", *(_masks_in(wild.sub("", str(it)) if wild else str(it)) for it in (was, now)))
        yield from _values(Kind.REPLY, "reply", was, now, wild)
    elif old.attempts:
        yield from _values(Kind.REPLY, "reply", parsed(old.response.body), parsed(new.response.body))


def _said(captured: Captured) -> dict[str, Any]:
    reply, error = clients_reply(captured)
    return {
        "text": "\n".join(choice.text for choice in reply.choices),
        "reasoning": reply.reasoning,
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls],
        "finish_reason": reply.finish_reason,
        "failed": error is not None,
    }


def _values(kind: Kind, path: str, old: Any, new: Any, wild: re.Pattern[str] | None = None) -> Iterator[Difference]:
    for where, was, now in real_changes(path, old, new, wild):
        place = re.sub(r"\[\d+\]", "[]", where)
        if was is ABSENT or now is ABSENT:
            how, value = ("added", now) if was is ABSENT else ("removed", was)
            yield Difference(kind, f"{place} is {how}", shown(value))
            continue
        if isinstance(was, str) and isinstance(now, str) and (alike := len(common_start(was, now))) > _CONTEXT_CHARS:
            was, now = ("…" + text[alike - _CONTEXT_CHARS :] for text in (was, now))
        yield Difference(kind, f"{place} changes", f"{shown(was)} -> {shown(now)}")
