"""Reading a YAML or JSON file as people save it, and saying where in it a mistake is."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from payload_processor.api.resources.files import file_text

Location = tuple[str | int, ...]
MAX_NODES = 200_000  # anchors can expand exponentially
MAX_DEPTH = 100
_LARGE_FILE_CHARS = 100_000
_TAG = "tag:yaml.org,2002:"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PASTING_SLIPS = {
    "```": "remove the Markdown fence",
    "\xa0": "replace the no-break space with a plain one",
    "\t": "indent with spaces, not tabs",
}


class ConfigError(Exception):
    """One line per mistake: file, line, path, and what to do."""


class EmptyConfig(ConfigError):
    pass


@dataclass
class Document:
    name: str
    directory: Path
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    # How each unquoted number or boolean was spelled, for where text is wanted: `version: 1.10`.
    spellings: dict[Location, str] = field(default_factory=dict)
    # If set, secrets come from here by variable or file name, and the real ones are never read.
    secrets: Mapping[str, str] | None = None
    # For a config from a ConfigMap, a folder with the files of its other keys.
    mounted: Path | None = None
    # Why each secret that became a placeholder was not found. Loading fills it.
    missing: list[str] = field(default_factory=list)

    @property
    def without_anchor_holders(self) -> Any:
        """The data without top-level keys that start with x-, which are a place to define anchors."""
        if not isinstance(self.data, dict):
            return self.data
        return {key: value for key, value in self.data.items() if not key.startswith("x-")}

    def section(self, key: str) -> "Document":
        """One top-level value as a document of its own, with the same line numbers."""
        lines = {at[1:]: line for at, line in self.lines.items() if at[:1] == (key,)}
        spellings = {at[1:]: text for at, text in self.spellings.items() if at[:1] == (key,)}
        return Document(self.name, self.directory, self.data[key], lines, spellings)

    def describe(self, location: Location, problem: str) -> str:
        known = next((location[:n] for n in range(len(location), 0, -1) if location[:n] in self.lines), ())
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
        return f"{self.name}:{self.lines.get(known, 1)}: " + (f"{path}: {problem}" if path else problem)

    def error(self, location: Location, problem: str) -> ConfigError:
        return ConfigError(self.describe(location, problem))


def read_file(path: Path) -> Document:
    return read_text(text_of(path), str(path), path.absolute().parent)


def text_of(path: Path) -> str:
    try:
        return file_text(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: not valid UTF-8; save the file as UTF-8") from None


def read_text(text: str, name: str, directory: Path) -> Document:
    roots, document = _roots(text, name), Document(name, directory)
    if len(roots) > 1:
        raise ConfigError(f"{name}:{roots[1].start_mark.line + 1}: a second YAML document; the file must hold one")
    if roots:
        document.data = _Builder(document, len(text)).build(roots[0], ())
    return document


def read_foreign(text: str, name: str, directory: Path) -> list[Document]:
    """Every document of another program's file. Of a repeated key the last counts, as it does for that program."""
    documents = []
    for root in _roots(text, name):
        documents.append(document := Document(name, directory))
        document.data = _Builder(document, len(text), allows_repeats=True).build(root, ())
    return documents


def _roots(text: str, name: str) -> list[yaml.Node]:
    # libyaml is five times as fast, but words errors worse and does not show `!!str`.
    quickly = len(text) > _LARGE_FILE_CHARS and "!!str" not in text
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader) if quickly else yaml.SafeLoader
    text = text.lstrip("\ufeff").rstrip("\x1a")
    if _is_json(text):
        text = text.replace("\t", " ")  # YAML forbids indenting with tabs, and JSON has none inside strings
    try:
        return [root for root in yaml.compose_all(text, loader) if root.tag != _TAG + "null"]
    except yaml.MarkedYAMLError as error:
        # The parser's own text quotes the line, which may hold a secret.
        mark = error.problem_mark or error.context_mark
        line = "".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
        hint = next((f"; {advice}" for sign, advice in _PASTING_SLIPS.items() if sign in line), "")
        where = f"{mark.line + 1}: column {mark.column + 1}" if mark else "1"
        raise ConfigError(f"{name}:{where}: invalid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{name}:{number}: invalid YAML: {error.reason}") from None
    except RecursionError:
        raise ConfigError(f"{name}:1: nested more than {MAX_DEPTH} deep") from None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


class _Builder:
    """Makes JSON values of YAML nodes. Dates, `010` and `1:30` stay text, unlike in YAML 1.1."""

    def __init__(self, document: Document, text_length: int, *, allows_repeats: bool = False) -> None:
        self._allows_repeats = allows_repeats
        self._document = document
        self._nodes = 0
        self._max_nodes = max(MAX_NODES, text_length)  # a long list that is written out is no expansion

    def build(self, node: yaml.Node, location: Location) -> Any:
        self._document.lines.setdefault(location, node.start_mark.line + 1)
        self._count(location, len(location))
        if not node.tag.startswith(_TAG):
            raise self._document.error(location, f"the YAML tag {node.tag} is not supported")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*location, position)) for position, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            members = self._members(node, location, 0)
            for key, (key_node, _) in members.items():
                self._document.lines[(*location, key)] = key_node.start_mark.line + 1
            return {key: self.build(value, (*location, key)) for key, (_, value) in members.items()}
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node, location)

    def _count(self, location: Location, depth: int) -> None:
        self._nodes += 1
        if self._nodes > self._max_nodes or depth > MAX_DEPTH:
            most = f"{self._max_nodes} values or {MAX_DEPTH} levels"
            problem = f"expands to more than {most}; does an anchor contain itself?"
            raise self._document.error(location[:3], problem)

    def _members(self, node: yaml.Node, location: Location, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        self._count(location, depth)
        if not isinstance(node, yaml.MappingNode):
            raise self._document.error(location, "<< must be followed by a mapping, or a list of them")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._document.error(location, "a key must be text; is this an unexpanded {{ template }}?")
            key = _joined_surrogates(key_node.value)
            if key_node.tag == _TAG + "merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._members(source, location, depth + 1) | merged
            elif key in own and not self._allows_repeats:
                self._document.lines[(*location, key)] = key_node.start_mark.line + 1
                first = own[key][0].start_mark.line + 1
                raise self._document.error((*location, key), f"repeated key, first on line {first}; remove one")
            else:
                own[key] = (key_node, value)
        return merged | own

    def _scalar(self, node: yaml.ScalarNode, location: Location) -> Any:
        text = node.value
        tagged_text = node.tag == _TAG + "str" and "!!str" in self._source(node)
        if node.style or tagged_text:
            return _joined_surrogates(text)
        if node.tag == _TAG + "null":
            return None
        value: Any = text
        if node.tag == _TAG + "bool":
            value = _BOOLEANS.get(text.lower(), text)
        elif _INTEGER.fullmatch(text) and len(text) < 1000:
            value = int(text)
        elif _FLOAT.fullmatch(text):
            value = float(text)
        if value is not text:
            self._document.spellings[location] = text
        return value

    @staticmethod
    def _source(node: yaml.Node) -> str:
        start, end = node.start_mark, node.end_mark
        return start.buffer[start.pointer : end.pointer - len(node.value)] if start.buffer else ""


def _joined_surrogates(text: str) -> str:
    """JSON spells an emoji as two escapes, which YAML leaves apart."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
