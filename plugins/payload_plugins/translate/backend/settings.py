"""A backend's `defaults` and `overrides`, applied to a copy of the client's body."""

import copy
from collections.abc import Iterator
from typing import Any

from payload_plugins.common.fields import MISSING, FieldPath
from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.formats import FORMATS
from payload_plugins.translate.formats.spellings import UNDOES, WRAPPERS, Spellings, folded, synonyms
from payload_plugins.translate.neutral import ChatRequest, Json

# Servers refuse each of these in a request without the other field.
_NEEDS = {"tool_choice": "tools", "parallel_tool_calls": "tools", "stream_options": "stream"}


class _Setting:
    """One configured field, as one API writes it."""

    def __init__(self, spellings: Spellings, name: str, value: Any, *, overrides: bool) -> None:
        self._fields = [(FieldPath(path), item) for path, item in spellings.spell(name, value).items()]
        self._needs = None if value is None else _NEEDS.get(name)
        # The objects that it is written into hold further settings, so they are not mere spellings.
        self._kept = {path.steps[0] for path, _ in self._fields} | {*spellings.companions(name)}
        names = {*synonyms(name), *(UNDOES.get(name, ()) if overrides else ())}
        holders = {path.steps[0] for path, _ in self._fields if len(path.steps) > 1}
        self._spellings = frozenset(map(folded, names - holders))

    def is_given(self, body: Json) -> bool:
        if any(path.get(body) not in (MISSING, None) for path, _ in self._fields):
            return True
        holders = (body, *(body[name] for name in _wrappers(body) if isinstance(body[name], dict)))
        return any(holder[key] is not None for holder in holders for key in holder if folded(key) in self._spellings)

    def remove_spellings(self, body: Json) -> None:
        for name in list(_wrappers(body)):
            if isinstance(body[name], dict):
                body[name] = {key: item for key, item in body[name].items() if folded(key) not in self._spellings}
        for key in [key for key in body if key not in self._kept and folded(key) in self._spellings]:
            del body[key]

    def put(self, body: Json) -> None:
        if self._needs and not body.get(self._needs):
            return
        for path, value in self._fields:
            first = path.steps[0]
            if len(path.steps) > 1 and first in body:
                body[first] = copy.deepcopy(body[first])
            if value is None:
                path.remove(body)
            else:
                path.set(body, value)


def _wrappers(body: Json) -> Iterator[str]:
    return (name for name in body if folded(name) in WRAPPERS)


class ConfiguredSettings:
    """Serves all requests of one backend."""

    def __init__(self, defaults: Json, overrides: Json) -> None:
        self._configured, self._configured_overrides = {**defaults, **overrides}, overrides
        self.outer_fields = {FieldPath(name).steps[0] for name in self._configured}
        self._defaults = {api: _settings(api, defaults, overrides=False) for api in FORMATS}
        overrides = dict(_implied(overrides)) | overrides
        self._overrides = {api: _settings(api, overrides, overrides=True) for api in FORMATS}

    def apply(self, api: Api, body: Json) -> list[str]:
        """Edits the top level of `body`, and copies whatever it changes below. Returns the fields that had to go."""
        if not self._configured or api not in FORMATS:
            return []
        FORMATS[api].spellings.prepare(body)
        original = dict(body)
        for setting in self._defaults[api]:
            if not setting.is_given(body):
                setting.put(body)
        overrides = self._overrides[api]
        # A wrapper that is not an object could hide any setting: `transformers serve` takes a string of JSON.
        opaque = [name for name in _wrappers(body) if not isinstance(body[name], dict | None)] if overrides else []
        for name in opaque:
            del body[name]
        for setting in overrides:
            setting.remove_spellings(body)
        # Under the configured spelling, not the client's: a server may ignore one that it does not know.
        for setting in overrides:
            setting.put(body)
        FORMATS[api].spellings.tidy(body, original)
        return opaque

    def complete(self, request: ChatRequest) -> None:
        """Adds the settings that the client's API cannot express."""
        FORMATS[request.api].spellings.complete(request, self._configured, self._configured_overrides)


def _implied(overrides: Json) -> Iterator[tuple[str, Any]]:
    """An override in a provider's own words, such as generationConfig.topK, also displaces the client's top_k."""
    for path, value in overrides.items():
        first, *below = FieldPath(path).steps
        if folded(first) not in WRAPPERS:
            inner = {first: None} if first in ("think", "format") else {}
        elif below:
            inner = {below[0]: value}
        else:
            inner = value if isinstance(value, dict) else {}
        for name, item in inner.items():
            usual = synonyms(str(name))[0]
            yield usual, item if usual == "max_tokens" else None  # without a limit, a provider may choose its own


def _settings(api: Api, fields: Json, *, overrides: bool) -> list[_Setting]:
    spellings = FORMATS[api].spellings
    names = sorted((name for name in fields if synonyms(name)[0] not in spellings.foreign), key=_NEEDS.__contains__)
    return [_Setting(spellings, name, fields[name], overrides=overrides) for name in names]
