"""Converse is one API, but what a request may hold depends on who made the model."""

import re
from dataclasses import dataclass

from payload_plugins.translate.signatures import BEDROCK, CLAUDE

# The maker's name comes last before the model's own, after any region: us.amazon.nova-pro-v1:0.
_MODEL_ID = re.compile(r"(?:(?:[a-z]{2}|us-gov|apac|global)\.)?([a-z][a-z0-9]*\..+)")


@dataclass(frozen=True, slots=True)
class Family:
    model: str  # the id without ARN and region, or "" if the name shows none

    @classmethod
    def of(cls, name: str, base_model: str | None) -> "Family":
        found = (_MODEL_ID.fullmatch(one.rpartition("/")[2]) for one in (name, base_model or ""))
        return cls(next((match[1] for match in found if match), ""))

    @property
    def is_claude(self) -> bool:
        return self.model.startswith("anthropic.") or not self.model

    @property
    def is_nova(self) -> bool:
        return self.model.startswith("amazon.nova")

    @property
    def signer(self) -> str:
        return CLAUDE if self.is_claude else BEDROCK
