"""What makes a JSON object one JSON-RPC message that every reader understands alike."""

from typing import Any

from payload_processor.api.messages.mcp import NAME_FIELDS, object_at
from payload_processor.dialects.common.keys import names

ENVELOPE_FIELDS = names("jsonrpc id method params result error")
# Programs written in Go match keys in any letter case, so `Name` would get round a rule on `name`.
_DECIDING_FIELDS = {
    "params": names("name uri arguments ref notifications"),
    "result": names("tools prompts resources resourceTemplates instructions"),
    "error": names(""),
}
_SPELLINGS = {part: {name.casefold(): name for name in fields} for part, fields in _DECIDING_FIELDS.items()}


def envelope_problem(body: dict[str, Any]) -> str | None:
    """Why this is no message, whichever side sent it."""
    if body.get("jsonrpc") != "2.0":
        return 'jsonrpc must be "2.0"'
    for key in () if ENVELOPE_FIELDS.issuperset(body) else body.keys() - ENVELOPE_FIELDS:
        if key.casefold() in ENVELOPE_FIELDS:
            return f'"{key}" must be spelled "{key.casefold()}"'
    if (body.get("method"), body.get("result"), body.get("error")).count(None) != 2:
        return "it needs exactly one of method, result and error"
    if type(body.get("id")) not in (str, int, float, type(None)):
        return "id must be a string or a number"
    if "method" in body and not (isinstance(body["method"], str) and body["method"]):
        return "method must be a string"
    for part in ("params", "result", "error"):
        if (fields := body.get(part)) is None:
            continue
        if not isinstance(fields, dict):
            return f"{part} must be an object"
        spellings = _SPELLINGS[part]
        for key in fields:
            if (usual := spellings.get(key.casefold(), key)) != key:
                return f'"{key}" must be spelled "{usual}"'
    return None


def client_problem(body: dict[str, Any]) -> str | None:
    """Why a client may not send this."""
    if problem := envelope_problem(body):
        return problem
    if unknown := body.keys() - ENVELOPE_FIELDS:
        return f'JSON-RPC has no field "{min(unknown)[:64]}"'
    is_notification = str(body.get("method")).startswith("notifications/")
    needs_id = body.get("error") is None and not is_notification
    return "it needs an id" if needs_id and body.get("id") is None else None


def params_problem(body: dict[str, Any]) -> str | None:
    """Why no rule could be held against what a request names."""
    field, params = NAME_FIELDS.get(body.get("method", "")), object_at(body, "params")
    # Without a URI, it is for the server to say whether it has the method at all.
    if field and not isinstance(params.get(field, "" if field == "uri" else None), str):
        return f"params.{field} must be a string"
    if field == "name" and not isinstance(params.get("arguments"), dict | None):
        return "params.arguments must be an object"
    return None
