"""What a list of exchanges says of a request: its model, and the start of its prompt."""

from typing import Any, NamedTuple

from payload_processor.api.content.dialect import Dialect

_MAX_CHARS = 2000  # more than is shown, so that a key at the end of that is still found whole
_FIRST_TURNS, _LAST_TURNS = 3, 8


class Gist(NamedTuple):
    model: str
    prompt: str


def gist_of(dialect: Dialect, model: str, fields: dict[str, Any]) -> Gist:
    """It skips the middle of a long conversation. An agent's user speaks at its start or near its end."""
    if dialect.name == "mcp":
        parameters = fields.get("params")
        name = parameters.get("name") or parameters.get("uri") if isinstance(parameters, dict) else None
        prompt = " ".join(word for word in (fields.get("method"), name) if isinstance(word, str))
    else:
        prompt = dialect.last_user_text({name: _ends(value) for name, value in fields.items()})
    return Gist(model, prompt[:_MAX_CHARS])


def _ends(value: Any) -> Any:
    is_long = isinstance(value, list) and len(value) > _FIRST_TURNS + _LAST_TURNS
    return [*value[:_FIRST_TURNS], *value[-_LAST_TURNS:]] if is_long else value
