"""Which base model serves which adapters, and the forms in which people write that down."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

LABEL = "inference.llm-d.ai/ipp-managed"


@dataclass(frozen=True, slots=True)
class Family:
    """A base model and its adapters."""

    base: str
    adapters: tuple[str, ...]


def base_models(families: Iterable[Family]) -> dict[str, str]:
    """From every name to its base model. An adapter wins over a base model's name, and a later claim wins."""
    families = list(families)
    bases = {family.base: family.base for family in families}
    return bases | {adapter: family.base for family in families for adapter in family.adapters}


def family(base: Any, adapters: Any) -> Family:
    if not isinstance(base, str) or not base.strip():
        raise ValueError("the base model's name is missing")
    base = base.strip()
    if not base.isprintable():
        raise ValueError(f"the base model {base!r} cannot be sent in a header")
    adapters = adapters or []
    if not isinstance(adapters, list) or not all(isinstance(name, str | None) for name in adapters):
        raise ValueError(f'the adapters of "{base}" must be a list of names')
    return Family(base, tuple(name.strip() for name in adapters if name and name.strip()))


def from_config_map(config_map: Mapping[str, Any]) -> Family:
    data = config_map.get("data") or {}
    if not isinstance(data, dict) or not data.get("baseModel"):
        raise ValueError("data.baseModel is missing")
    adapters = data.get("adapters")
    if isinstance(adapters, str):
        adapters = next(iter(_documents(adapters)), None)
    return family(data["baseModel"], adapters)


def from_file(text: str) -> list[Family]:
    """Each YAML document is a ConfigMap, a list of them as kubectl prints it, or base models with their adapters."""
    families = []
    for document in _documents(text):
        if not isinstance(document, dict):
            raise ValueError("expected ConfigMaps, or a mapping from base models to lists of adapters")
        if not isinstance(document.get("kind"), str) or "apiVersion" not in document:
            families += [family(base, adapters) for base, adapters in document.items()]
        else:
            items = (document.get("items") or []) if document["kind"].endswith("List") else [document]
            families += [from_config_map(item) for item in items if _is_managed(item)]
    return families


def _is_managed(item: Any) -> bool:
    try:
        return bool(item.get("kind", "ConfigMap") == "ConfigMap" and item["metadata"]["labels"][LABEL] == "true")
    except (AttributeError, KeyError, TypeError):
        return False


class _NamesLoader(yaml.BaseLoader):
    """Keeps names such as 1.10 or no as they are spelled, and knows only null."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else super().construct_scalar(node)


def _documents(text: str) -> list[Any]:
    try:
        return [document for document in yaml.load_all(text, _NamesLoader) if document is not None]
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"invalid YAML: {' '.join(str(error).split())}") from None
