"""The tools of a Responses request, as the plain functions that every backend takes."""

import re

from payload_plugins.translate.formats.custom_tools import custom_schema
from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.neutral import Tool, ToolChoice, invalid, untranslatable

_DEFAULT_NAMESPACE = "functions"  # where a tool without a namespace is
_SEARCH_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_CALL_TYPES = {"function": "function_call", "custom": "custom_tool_call", "tool_search": "tool_search_call"}
_TOOL_VERSION = re.compile(r"_\d{4}_\d\d_\d\d$")
_Identity = tuple[str, str]  # namespace and name
_Selector = tuple[str, str]  # "tool" or "namespace", and a name
_EVERY_TOOL: _Selector = ("every", "")
_SEARCH: _Identity = ("", "tool_search")


class Toolbox:
    """Serves one request. A tool's name for the model depends only on what came before it, so it is stable."""

    def __init__(self) -> None:
        self.unread: dict[str, None] = {}
        self.changes = 0  # definitions, names and switches so far
        self.hosted: dict[str, None] = {}  # the types of the tools that only OpenAI has
        self._switches: dict[_Selector, tuple[int, bool]] = {}  # when each was last switched, and whether on
        self._names: dict[_Identity, str] = {}
        self._taken_names: set[str] = set()
        self._tools: dict[str, Tool] = {}
        self._calls: dict[str, dict[str, str]] = {}
        self._first_named: dict[str, str] = {}  # by the client's name, in whichever namespace

    def add(self, definitions: list[Fields]) -> list[str]:
        """Returns the model's names for these tools. A tool that the provider would run is only reported."""
        return [name for definition in definitions for name in self._add(definition, "")]

    def update(self, changes: Fields) -> None:
        """The `tools` of a configuration_update."""
        if "replace" in changes.rest:
            self._switch(_EVERY_TOOL, is_on=False)
        for reference in changes.children("remove"):
            self._switch(self._referred(reference), is_on=False)
        for entry in (*changes.children("replace"), *changes.children("add")):
            if "definition" in entry.rest:
                for name in self.add([entry.child("definition")]):
                    self._switch(("tool", name), is_on=True)
            else:
                self._switch(self._referred(entry.child("reference")), is_on=True)

    def _switch(self, selector: _Selector, *, is_on: bool) -> None:
        self.changes += 1
        self._switches[selector] = (self.changes, is_on)

    def _referred(self, reference: Fields) -> _Selector:
        kind = reference.required_text("type")
        if kind == "namespace":
            return kind, reference.required_text("name")
        return ("tool", self._chosen(reference, kind)) if kind in _CALL_TYPES else (kind, "")

    def _selectors(self, name: str) -> tuple[_Selector, ...]:
        return ("tool", name), ("namespace", self._calls[name].get("namespace", _DEFAULT_NAMESPACE)), _EVERY_TOOL

    def _is_on(self, name: str) -> bool:
        _, is_on = max(self._switches.get(selector, (-1, True)) for selector in self._selectors(name))
        return is_on

    def name_of(self, call: Fields, kind: str) -> str:
        """The model's name for the tool of a call, or of a `tool_choice`."""
        if kind.startswith("tool_search"):
            return self._name(_SEARCH)
        name = call.required_text("name")
        identity = call.text("namespace") or _DEFAULT_NAMESPACE, name
        return self._names.get(identity) or self._name(identity)

    def calls(self) -> dict[str, dict[str, str]]:
        """What a call of each name stands for. Prompts speak of tools by the client's names, so models use those."""
        aliases: dict[str, dict[str, str]] = {}
        ambiguous = set()
        for call in self._calls.values():
            if "namespace" in call:
                for alias in (call["name"], f"{call['namespace']}.{call['name']}"):
                    if aliases.setdefault(alias, call) is not call:
                        ambiguous.add(alias)
        return {alias: call for alias, call in aliases.items() if alias not in ambiguous} | self._calls

    def offer(self, request: Fields) -> tuple[list[Tool], ToolChoice | None]:
        """The tools that the request's `tool_choice` allows, and that choice."""
        tools = [tool for tool in self._tools.values() if not self._switches or self._is_on(tool.name)]
        if not isinstance(request.rest.get("tool_choice"), dict):
            return tools, self._mode(request.text("tool_choice"), tools)
        choice = request.child("tool_choice")
        kind = choice.required_text("type")
        if kind == "allowed_tools":
            allowed = set(map(self._referred, choice.children("tools")))
            tools = [tool for tool in tools if not allowed.isdisjoint(self._selectors(tool.name))]
            return tools, self._mode(choice.text("mode"), tools)
        if kind not in _CALL_TYPES:
            raise untranslatable(f'a tool_choice that forces the tool "{kind[:100]}", which it does not have')
        name = self._chosen(choice, kind)
        if name not in self._tools:
            raise invalid(f'tool_choice names "{name[:100]}", which is not among the tools.')
        return tools, ToolChoice("tool", name)

    def _mode(self, mode: str | None, tools: list[Tool]) -> ToolChoice | None:
        if mode not in (None, "auto", "none", "required"):
            raise invalid("tool_choice must be auto, none, required or a tool.")
        if mode == "required" and not tools:
            if self.unread:
                raise untranslatable("a tool_choice that requires a tool, since it has none of the request's tools")
            raise invalid("tool_choice is required, but there are no tools.")
        return ToolChoice("none" if mode == "none" else "required") if tools and mode not in (None, "auto") else None

    def _chosen(self, choice: Fields, kind: str) -> str:
        """A choice may leave out the namespace."""
        given = "" if "namespace" in choice.rest else str(choice.rest.get("name", ""))
        name = self.name_of(choice, kind)
        return name if name in self._tools else self._first_named.get(given, name)

    def _add(self, definition: Fields, namespace: str) -> list[str]:
        self.changes += 1
        kind = definition.required_text("type")
        if kind == "namespace" and not namespace:
            return self._add_namespace(definition)
        if kind not in _CALL_TYPES or (kind == "tool_search" and definition.text("execution") != "client"):
            self._leave_out(definition, kind)
            return []
        call = {"type": _CALL_TYPES[kind]}
        description = definition.text("description") or ""
        if kind == "tool_search":
            call["execution"] = "client"
            tool = Tool(self._name(_SEARCH), description, definition.json("parameters") or _SEARCH_SCHEMA)
        else:
            call["name"] = definition.required_text("name")
            name = self._name((namespace or _DEFAULT_NAMESPACE, call["name"]))
            self._first_named.setdefault(call["name"], name)
            schema = custom_schema(definition.child("format")) if kind == "custom" else definition.json("parameters")
            tool = Tool(name, description, schema, bool(definition.flag("strict")))
        tool.cache = definition.json("cache_control")
        definition.any("defer_loading")  # every tool is offered at once
        for field, value in definition.rest.items():
            if value:
                self.unread[f"tools.{field}"] = None
        self._tools[tool.name] = tool
        self._calls[tool.name] = {**call, "namespace": namespace} if namespace else call
        return [tool.name]

    def _leave_out(self, definition: Fields, kind: str) -> None:
        self.hosted[kind] = self.unread["tools." + _TOOL_VERSION.sub("", kind)] = None
        match definition.rest:
            case {"container": str() | {"file_ids": [_, *_]}}:
                self.unread[f"tools.{kind}.container"] = None

    def _add_namespace(self, definition: Fields) -> list[str]:
        namespace, about = definition.required_text("name"), definition.text("description")
        names = [name for member in definition.children("tools") for name in self._add(member, namespace)]
        if about and names:  # once, as it may be long
            first = self._tools[names[0]]
            first.description = f"About the {namespace} tools: {about}\n\n{first.description}".strip()
        return names

    def _name(self, identity: _Identity) -> str:
        if identity not in self._names:
            self.changes += 1
            namespace, name = identity
            plain = name if namespace in ("", _DEFAULT_NAMESPACE) else f"{namespace.removesuffix('__')}__{name}"
            unique = f"{plain}_{len(self._names)}" if plain in self._taken_names else plain
            while unique in self._taken_names:
                unique += "_"
            self._names[identity] = unique
            self._taken_names.add(unique)
        return self._names[identity]
