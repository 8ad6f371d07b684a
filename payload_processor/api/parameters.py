"""Building blocks for a plugin's parameters."""

import math
import re
from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema
from pydantic.alias_generators import to_camel

from payload_processor.api.messages.headers import header_name

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"(\d+(?:\.\d*)?|\.\d+) ?(ns|us|µs|ms|s|m|h|d) ?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


class Parameters(BaseModel):
    """A base for parameters: `max_tokens` is spelled `maxTokens` in the config, and unknown keys are errors.

    With `extra="ignore"`, as for llm-d's plugins, keys match in any case and unknown ones are only logged.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
    )


def parse_duration(value: Any) -> float:
    """Seconds, from a number or from text such as `250ms` or `1h30m`."""
    seconds = math.nan
    if isinstance(value, str) and value and not _TERM.sub("", value.strip()):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(value))
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        try:
            seconds = float(value)
        except ValueError:
            seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError("expected a duration such as 250ms, 30s, 1m, 1h30m or 30d")
    return seconds


def parse_size(value: Any) -> int:
    """Bytes, from a number or from text such as `64Mi`, `1.5GiB` or `500kB`."""
    size = 0
    if found := _SIZE.fullmatch(str(value).strip()):
        unit = (1024 if found[3] else 1000) ** ("kmgt".index(found[2].lower()) + 1) if found[2] else 1
        size = int(Fraction(found[1]) * unit)
    if not size:
        raise ValueError("expected a size above zero, such as 65536 or 64Mi")
    return size


Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"title": "size", "type": ["string", "integer"]})]
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"title": "duration", "type": ["string", "number"]}),
]
HeaderName = Annotated[str, AfterValidator(header_name)]
