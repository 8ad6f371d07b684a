"""Configs that stand in Kubernetes ConfigMaps: alone, in a List, or among the other objects of a manifest."""

import atexit
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from payload_processor.api.resources.files import file_text
from payload_processor.config.document import ConfigError, Document
from payload_processor.config.loader import read_config

_KUBERNETES_KIND = re.compile(r"""kind["']?\s*:\s*["']?ConfigMap""")
_KEY = re.compile(r"(?!\.\.?$)[-._a-zA-Z0-9]{1,253}")  # all that Kubernetes allows
_KIND = "PayloadProcessorConfig"
_LIKE_A_CONFIG = re.compile(rf"""^\{{?\s*["']?(plugins["']?\s*:|kind["']?\s*:\s*["']?{_KIND})""", re.MULTILINE)
# The charts, llm-d's and ours, always write the first, and serve the second if it is there.
_DEFAULT_KEY, _CUSTOM_KEY = "default-ipp-config.yaml", "custom-ipp-config.yaml"


@dataclass(frozen=True)
class Entry:
    """One key of a ConfigMap. `first_line` is where its text starts in the manifest, or 0 if it is quoted there."""

    config_map: str
    key: str
    text: str
    first_line: int

    def placed(self, manifest: str) -> tuple[str, str]:
        """The text and a name for it, such that errors name a line of the manifest where they can."""
        if self.first_line:
            return "\n" * (self.first_line - 1) + self.text.lstrip("\ufeff"), manifest
        return self.text, f"{manifest}[{self.key}]"

    def is_apart_from(self, other: "Entry") -> bool:
        return self.config_map != other.config_map


def entries_in(text: str) -> list[Entry] | None:
    """None if the text holds no ConfigMap. That includes invalid YAML, which the usual reader explains."""
    if not _KUBERNETES_KIND.search(text):
        return None
    try:
        roots = _roots(text)
    except (yaml.YAMLError, RecursionError):
        return None
    objects = [one for root in roots for one in _items(root) for one in _items(_fields(one).get("items", one))]
    config_maps = [fields for fields in map(_fields, objects) if _text(fields.get("kind")) == "ConfigMap"]
    return [entry for fields in config_maps for entry in _entries(fields)] if config_maps else None


def _roots(text: str) -> list[yaml.Node]:
    text = text.lstrip("\ufeff").rstrip("\x1a")
    return list(yaml.compose_all(text.replace("\t", " ") if text.lstrip().startswith("{") else text))


def _items(node: yaml.Node) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else [node]


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {_text(key): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _text(node: yaml.Node | None) -> str:
    return node.value if isinstance(node, yaml.ScalarNode) else ""


def _entries(config_map: dict[str, yaml.Node]) -> Iterator[Entry]:
    metadata = _fields(config_map.get("metadata"))
    name = "/".join(filter(None, (_text(metadata.get(part)) for part in ("namespace", "name"))))
    for key, node in _fields(config_map.get("data")).items():
        if isinstance(node, yaml.ScalarNode) and _KEY.fullmatch(key):
            yield Entry(name, key, node.value, node.start_mark.line + 2 if node.style == "|" else 0)


def _mount(entries: list[Entry], beside: Entry) -> Path:
    """A folder with a file for each key, as a pod would see them, until this process ends."""
    folder = Path(tempfile.mkdtemp(prefix="configmap-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for entry in sorted(entries, key=beside.is_apart_from, reverse=True):  # its own come last, and win
        (folder / entry.key).write_bytes(entry.text.encode(errors="replace"))
    return folder


def read_configs(file: Path | None, text: str = "") -> dict[str, Document]:
    """What `read_config` gives, or every config of a manifest, by what to call it. The file `-` is standard input."""
    name, directory = "--config-text", Path.cwd()
    if file and not text:
        is_piped = str(file) == "-"
        name, directory = ("standard input", directory) if is_piped else (str(file), file.absolute().parent)
        try:
            text = file_text(sys.stdin.buffer.read() if is_piped else file.read_bytes()) or "\n"
        except (OSError, UnicodeDecodeError):
            return {name: read_config(file)}  # which says why
    if (entries := entries_in(text)) is None:
        document = read_config(None, text, name)
        document.directory = directory
        return {name if text else "The default config": document}
    found = {}
    for entry in _configs(entries, name):
        content, shown = entry.placed(name)
        document = found[f"{entry.key} of the ConfigMap {entry.config_map}"] = read_config(None, content or "\n", shown)
        document.directory = directory
        document.mounted = _mount(entries, entry)
        if any(one.key.endswith(".py") for one in entries):
            document.directory = document.mounted
    return found


def _is_config(entry: Entry) -> bool:
    """Other programs' configs have `plugins` too. An endpoint picker's has a kind of its own."""
    if entry.key == _CUSTOM_KEY or entry.key.endswith(".py"):
        return entry.key == _CUSTOM_KEY
    try:
        documents = [_fields(root) for root in _roots(entry.text)]
    except (yaml.YAMLError, RecursionError):
        return bool(_LIKE_A_CONFIG.search(entry.text))  # so that the mistake is reported
    return any(_text(fields["kind"]) == _KIND if "kind" in fields else "plugins" in fields for fields in documents)


def _configs(entries: list[Entry], manifest: str) -> list[Entry]:
    replaced = {(entry.config_map, _DEFAULT_KEY) for entry in entries if entry.key == _CUSTOM_KEY}
    configs = [entry for entry in entries if (entry.config_map, entry.key) not in replaced and _is_config(entry)]
    if not configs:
        keys = ", ".join(entry.key for entry in entries) or "none"
        raise ConfigError(f"{manifest}: no key of a ConfigMap holds a config with `plugins`; the keys are: {keys}")
    return configs


def read_one_config(file: Path | None, text: str = "") -> Document:
    (first, document), *others = read_configs(file, text).items()
    if others:
        raise ConfigError(f"{file or '--config-text'}: holds several configs, {first} and {others[0][0]}; give one")
    return document
