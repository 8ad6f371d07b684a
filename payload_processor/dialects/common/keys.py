"""Refusing keys that a backend would take for a field of the API, and we would not.

Backends written in Go match keys in any letter case and keep the last, so `Max_Tokens` would get round a cap.
"""

from collections.abc import Set
from typing import Any

from payload_processor.api.errors import Reject


def names(text: str) -> frozenset[str]:
    """A set of field names, written as words."""
    return frozenset(text.split())


def check_key_case(item: dict[str, Any], known: Set[str]) -> None:
    joined = "".join(item)
    if joined.islower() and joined.isascii():
        return
    for key in item:
        if key not in known and (field := key.casefold()) in known:
            problem = "has keys that differ only in case" if field in item else f'must spell "{key}" as "{field}"'
            raise Reject(400, f"The request body {problem}.", code="invalid_json")


def check_key_case_below(item: dict[str, Any], fields: Set[str], known: frozenset[str], containers: Set[str]) -> None:
    """Checks the objects under these `fields` of `item`, and on from there under `containers` alone.

    Anywhere else, as in a schema or in metadata, the client chooses the keys.
    """
    pending = [item[name] for name in fields if name in item]
    while pending:
        value = pending.pop()
        if type(value) is list:
            pending += value
        elif type(value) is dict:
            if not known.issuperset(value):
                check_key_case(value, known)
            for name in value:
                if name in containers and type(value[name]) is not str:
                    pending.append(value[name])
