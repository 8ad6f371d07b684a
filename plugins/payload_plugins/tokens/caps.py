"""The most that a request can make a model write."""

from functools import cache
from typing import Any

from payload_plugins.common.fields import FieldPath
from payload_processor import InferenceRequest, Reject
from payload_processor.internal import look_for_edits, skim

_BEYOND_ANY_BUDGET = 10**15


def asked_output(request: InferenceRequest) -> tuple[int | None, int]:
    """The cap on each choice, or None if there is none, and the number of choices. The request stays as it is."""
    request.check_keys()
    fields = request.dialect.output_limit_fields
    if not fields:
        return 0, 1
    highest, is_capped = 0, False
    for _, _, cap, is_own in _given_caps(request):
        if cap <= 0:
            return None, _choices(request)
        highest, is_capped = max(highest, cap), is_capped or is_own
    return highest if is_capped else None, _choices(request)


def runs_in_background(request: InferenceRequest) -> bool:
    """Such a response goes on after its client has left, and its usage comes only to whoever fetches it."""
    dialect = request.dialect
    return (
        dialect.generates
        and "background" in dialect.known_fields
        and request.setting("background") not in (None, False)
    )


def cap_output(request: InferenceRequest, default: int, chat_field: str) -> int:
    """The output tokens of all choices together. A request without a cap is given `default`."""
    request.check_keys()
    fields = request.dialect.output_limit_fields
    if not fields:
        return 0
    highest, is_capped = 0, False  # backends disagree on which of several caps wins
    for holder, name, cap, is_own in _given_caps(request):
        if cap < 0:  # how local servers spell "no limit"
            holder[name] = default
            look_for_edits(request)
        highest = max(highest, cap if cap > 0 else default)  # some of them take 0 that way too
        is_capped = is_capped or is_own
    if not is_capped:
        highest = highest or default
        FieldPath(chat_field if chat_field in fields else fields[0]).within(request).set(skim(request), highest)
        look_for_edits(request)
    return highest * _choices(request)


def _given_caps(request: InferenceRequest) -> list[tuple[dict[str, Any], str, int, bool]]:
    """Each with the object that holds it, its name there, and whether it is the API's own field."""
    dialect, body, caps = request.dialect, skim(request), []
    fields, overrides = dialect.output_limit_fields, dialect.output_limit_overrides
    for field in fields if _outer_names(overrides).isdisjoint(body) else fields + overrides:
        holder, name = _inner(body, place) if "." in (place := dialect.place_of(body, field)) else (body, place)
        if name in holder and (cap := _whole_number(holder, name)) is not None:
            caps.append((holder, name, cap, field in fields))
    return caps


@cache
def _outer_names(fields: tuple[str, ...]) -> frozenset[str]:
    return frozenset(field.partition(".")[0] for field in fields)


def _inner(body: dict[str, Any], place: str) -> tuple[dict[str, Any], str]:
    """The object in which a setting would stand, and its name there."""
    outer, _, name = place.rpartition(".")
    holder = body.get(outer) if outer else body
    return holder if isinstance(holder, dict) else {}, name


def _choices(request: InferenceRequest) -> int:
    body = skim(request)
    batch_field = request.dialect.batch_field
    holder, name = _inner(body, request.dialect.place_of(body, "n"))
    if not (batch_field or name in holder or "best_of" in body or "n_cmpl" in body):
        return 1
    per_prompt = max(1, *(_whole_number(holder, count) or 1 for count in (name, "best_of", "n_cmpl")))
    prompts = body.get(batch_field) if batch_field else None
    if isinstance(prompts, list) and prompts and not isinstance(prompts[0], int):  # numbers are one prompt's tokens
        return per_prompt * len(prompts)
    return per_prompt


def _whole_number(body: dict[str, Any], name: str) -> int | None:
    """Also from `100.0` and `"100"`, which backends accept."""
    value = body.get(name)
    if value is None:
        return None
    if type(value) is int:
        return value if value < _BEYOND_ANY_BUDGET else _BEYOND_ANY_BUDGET
    try:
        number = float(value)
        if number == int(number) and not isinstance(value, bool):
            return min(int(number), _BEYOND_ANY_BUDGET)
    except (TypeError, ValueError, OverflowError):
        pass
    raise Reject(400, f"{name} must be a whole number.", code="invalid_value")
