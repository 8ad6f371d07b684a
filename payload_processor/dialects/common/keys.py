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
    if joined.isascii() and joined == joined.lower():
        return
    for key in item:
        if key not in known and (field := key.casefold()) in known:
            problem = "has keys that differ only in case" if field in item else f'must spell "{key}" as "{field}"'
            raise Reject(400, f"The request body {problem}.", code="invalid_json")


def check_key_case_below(pending: list[Any], known: frozenset[str], containers: Set[str]) -> None:
    """Checks these values, and on from there what is under `containers` alone. It adds to the list as it goes.

    Anywhere else, as in a schema or in metadata, the client chooses the keys.
    """
    for value in pending:
        if type(value) is dict:
            if not known.issuperset(value):
                check_key_case(value, known)
            for name in value:
                if name in containers and type(value[name]) is not str:
                    pending.append(value[name])
        elif type(value) is list:
            pending += value
