"""The models file: names, prices and groups."""

import math
from dataclasses import dataclass
from typing import Any

from payload_plugins.selection.interfaces import MODEL_GROUPS, TOKEN_PRICES, Publish
from payload_plugins.selection.parameters import GoParameters
from payload_processor import ExistingFile, PluginContext, WatchedFile, load_json

_KINDS: dict[Any, str] = {list: "a list", dict: "an object", str: "a string", int | float: "a number"}


@dataclass(frozen=True, slots=True)
class Prices:
    """In USD."""

    input_per_million: float = 0.0
    output_per_million: float = 0.0


class ModelConfigDatasourceParameters(GoParameters):
    models_path: ExistingFile
    """A JSON file of models, prices and groups. A relative path starts at the config's folder."""


class ModelConfigDatasource:
    """Lists the models that model-selector chooses from, with their prices and groups, from a JSON file.

    The file is re-read when it changes. An invalid edit is logged and changes nothing. Emptying or removing
    the file removes its models.
    """

    def __init__(self, parameters: ModelConfigDatasourceParameters, context: PluginContext) -> None:
        self._logger = context.logger
        self._path = parameters.models_path
        self._publish: Publish | None = None
        self._models: dict[str, dict[str, Any]] = {}
        self._file = WatchedFile(self._path, self._read, context.logger)

    def supply(self, publish: Publish) -> None:
        self._publish = publish
        publish(self._models)
        self._file.start()

    async def close(self) -> None:
        await self._file.close()

    def _read(self, text: str) -> None:
        self._models, skipped = _parse(text)
        for problem in skipped:
            self._logger.warning("%s: skipped %s", self._path, problem)
        if not self._models:
            self._logger.warning("%s lists no models", self._path)
        if self._publish:
            self._publish(self._models)


def _parse(text: str) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Each model's attributes, and what was skipped. Raises ValueError if the file has the wrong shape."""
    try:
        document = _object(load_json(text) if text.strip() else None, "the file")
    except ValueError as error:
        raise ValueError(f"invalid JSON: {error}") from None
    models: dict[str, dict[str, Any]] = {}
    skipped = []
    for at, name, entry in _entries(document, "models"):
        pricing = _object(entry.get("pricing"), f"{at}.pricing")
        prices = [
            _typed(pricing.get(f"{side}permillion"), int | float, f"{at}.pricing.{side}_per_million") or 0.0
            for side in ("input", "output")
        ]
        if not name:
            skipped.append(f"{at}, which has no name")
        elif not all(0 <= price < math.inf for price in prices):
            skipped.append(f'"{name}", whose prices must be finite and not negative')
        else:
            models[name] = {TOKEN_PRICES: Prices(*prices), MODEL_GROUPS: set()}
    for at, group, entry in _entries(document, "groups"):
        members = _typed(entry.get("models"), list, f"{at}.models")
        if not group or not members:
            skipped.append(f"{at}, which has no {'members' if group else 'name'}")
            continue
        for member in members:
            name = (_typed(member, str, f"a member of {at}") or "").strip()
            if name in models:
                models[name][MODEL_GROUPS].add(group)
            else:
                skipped.append(f'"{name}" in group "{group}", which is not a listed model')
    return models, skipped


def _entries(document: dict[str, Any], section: str) -> list[tuple[str, str, dict[str, Any]]]:
    """The place, name and fields of each entry."""
    entries = []
    for position, value in enumerate(_typed(document.get(section), list, section) or ()):
        at = f"{section}[{position}]"
        entry = _object(value, at)
        entries.append((at, (_typed(entry.get("name"), str, f"{at}.name") or "").strip(), entry))
    return entries


def _object(value: Any, at: str) -> dict[str, Any]:
    """Go matches keys in any case, and llm-d's chart spells prices as inputPerMillion."""
    return {key.lower().replace("_", ""): field for key, field in (_typed(value, dict, at) or {}).items()}


def _typed(value: Any, kind: Any, at: str) -> Any:
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind)):
        raise ValueError(f"{at} must be {_KINDS[kind]}")
    return value
