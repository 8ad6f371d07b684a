"""Converse is one API, but what a request may hold depends on who made the model."""

import re
from dataclasses import dataclass
from functools import lru_cache

from payload_plugins.translate.models.signatures import BEDROCK, CLAUDE

# The maker's name comes last before the model's own, after any region: us.amazon.nova-pro-v1:0.
_MODEL_ID = re.compile(r"(?:(?:[a-z]{2}|us-gov|apac|global)\.)?([a-z][a-z0-9]*\..+)")
_MAX_KEPT_CHARS = 256


@dataclass(frozen=True, slots=True)
class Family:
    model: str  # the id without ARN and region, or "" if the name shows none
    is_claude: bool
    is_nova: bool

    @staticmethod
    def of(name: str, base_model: str | None) -> "Family":
        return (_family if len(name) <= _MAX_KEPT_CHARS else _family.__wrapped__)(name, base_model)

    @property
    def signer(self) -> str:
        return CLAUDE if self.is_claude else BEDROCK


@lru_cache(maxsize=256)
def _family(name: str, base_model: str | None) -> Family:
    found = (_MODEL_ID.fullmatch(one.rpartition("/")[2]) for one in (name, base_model or ""))
    model = next((match[1] for match in found if match), "")
    return Family(model, model.startswith("anthropic.") or not model, model.startswith("amazon.nova"))
