"""The most that a request can make a model write."""

from typing import Any

from payload_processor import InferenceRequest, Reject

_BEYOND_ANY_BUDGET = 10**15


def asked_output(request: InferenceRequest) -> tuple[int | None, int]:
    """The cap on each choice, or None if there is none, and the number of choices. The request stays as it is."""
    request.check_keys()
    dialect, body = request.dialect, request.body
    if not dialect.output_limit_fields:
        return 0, 1
    highest, is_capped = 0, False
    for name in dialect.output_limit_fields + dialect.output_limit_overrides:
        if name in body and (cap := _whole_number(body, name)) is not None:
            if cap <= 0:
                return None, _choices(request)
            highest, is_capped = max(highest, cap), is_capped or name in dialect.output_limit_fields
    return highest if is_capped else None, _choices(request)


def cap_output(request: InferenceRequest, default: int, chat_field: str) -> int:
    """The output tokens of all choices together. A request without a cap is given `default`."""
    request.check_keys()
    fields = request.dialect.output_limit_fields
    if not fields:
        return 0
    body = request.body
    caps = {}
    for name in (*fields, *request.dialect.output_limit_overrides):
        cap = _whole_number(body, name)
        if cap is not None:
            if cap < 0:  # how local servers spell "no limit"
                body[name] = default
            caps[name] = cap if cap > 0 else default  # some of them take 0 that way too
    if caps.keys().isdisjoint(fields):
        name = chat_field if chat_field in fields else fields[0]
        caps[name] = body[name] = max(caps.values(), default=default)
    # Backends disagree on which of several caps wins.
    return max(caps.values()) * _choices(request)


def _choices(request: InferenceRequest) -> int:
    body = request.body
    batch_field = request.dialect.batch_field
    if not (batch_field or "n" in body or "best_of" in body):
        return 1
    per_prompt = max(_whole_number(body, "n") or 1, _whole_number(body, "best_of") or 1, 1)
    prompts = body.get(batch_field) if batch_field else None
    if isinstance(prompts, list) and prompts and not isinstance(prompts[0], int):  # numbers are one prompt's tokens
        return per_prompt * len(prompts)
    return per_prompt


def _whole_number(body: dict[str, Any], name: str) -> int | None:
    """Also from `100.0` and `"100"`, which backends accept."""
    value = body.get(name)
    if value is None:
        return None
    try:
        number = value if type(value) is int else float(value)
        if number == int(number) and not isinstance(value, bool):
            return min(int(number), _BEYOND_ANY_BUDGET)
    except (TypeError, ValueError, OverflowError):
        pass
    raise Reject(400, f"{name} must be a whole number.", code="invalid_value")
