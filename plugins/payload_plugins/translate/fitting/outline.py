"""What the outlines of the three APIs share. Each part of an outline keeps its JSON in `source`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from payload_plugins.translate.fitting import fit
from payload_plugins.translate.fitting.demands import provide_by_cutting
from payload_plugins.translate.fitting.schemas import tightened
from payload_plugins.translate.fitting.settings import fit_effort
from payload_plugins.translate.fitting.state import BILLING_HEADER
from payload_plugins.translate.models.rules import ModelRules
from payload_plugins.translate.neutral import (
    ChatRequest,
    Json,
    JsonOutput,
    MediaPart,
    Message,
    Part,
    Reasoning,
    TextPart,
    Tool,
    ToolCallPart,
    ToolChoice,
    ToolResultPart,
)
from payload_processor.streaming import pack_call_id, unpack_call_id

_NO_EFFECT = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "logprobs": False, "stop": []}
_NEXT_ROLE = {"system": "user", "user": "assistant", "assistant": "user"}


class Outline(ABC):
    """Serves one request. `body` is a copy of the top level, in which a field is replaced only if it changes."""

    schema_fields: ClassVar[tuple[str, ...]]
    spellings: ClassVar[dict[str, str]]
    text_type = "text"

    def __init__(self, body: Json, rules: ModelRules, signers: Collection[str]) -> None:
        self.body = dict(body)
        self.request = request = ChatRequest()
        request.spellings, request.rules, request.passes_through = self.spellings.copy(), rules, True
        self.signers = signers
        self.keeps_turns = True  # until they are written anew

    @staticmethod
    @abstractmethod
    def is_plain(body: Json) -> bool:
        """Whether the conversation is one that every model takes. Most are, and are spared the reading."""

    @abstractmethod
    def setting_paths(self) -> Mapping[str, tuple[str, ...]]:
        """Where the body has each neutral setting."""

    @abstractmethod
    def read_conversation(self) -> list[Message]: ...

    @abstractmethod
    def write_conversation(self, messages: list[Message]) -> None: ...

    @abstractmethod
    def read_tool(self, tool: Json) -> tuple[Json, str] | None:
        """The object that holds a function's name, and the key of its schema. None for any other tool."""

    @abstractmethod
    def choice_and_output(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The paths to the objects that hold the name of a chosen tool, and the output's schema."""

    @abstractmethod
    def fit_reasoning(self) -> None: ...

    def mend(self, *, is_plain: bool, is_trial: bool) -> None:
        request, (choice_path, output_path) = self.request, self.choice_and_output()
        paths, body, given = self.setting_paths(), self.body, {}
        for name, path in paths.items():
            if path[0] in body and (value := self.get(*path)) not in (None, _NO_EFFECT.get(name)):
                given[name], request.spellings[name] = value, ".".join(path)
                setattr(request, name, value)
        request.tool_choice = choice = self._choice(choice_path) if "tool_choice" in body else None
        with_conversation = is_trial or not is_plain or (request.forces_a_call and not request.rules.forced_tools)
        if with_conversation:
            request.messages = self.read_conversation()
            request.name_results()
        if isinstance(tools := self.body.get("tools"), list):
            request.tools = [self._tool(tool) for tool in tools]
        if output_path[0] in self.body and isinstance(schema := self.get(*output_path, "schema"), dict):
            request.output = JsonOutput(schema, strict=self.get(*output_path, "strict"))
        fit(request, self.signers)
        self.fit_reasoning()
        if not request.rules.loose_schemas:
            self.tighten_other_functions()
        if lost := request.lost():
            stops = given.get("stop", []) if self.reply_can_be_cut() else []
            provide_by_cutting(request, lost, [stops] if isinstance(stops, str) else stops)
        request.refuse_lost_meaning(lost, request.rules)
        needs_writing = bool(lost) or self.needs_writing(request.messages)  # every change is reported
        request.reach += (is_plain, needs_writing)
        if not (needs_writing or is_trial):
            return
        for name, value in given.items():
            if (fitted := getattr(request, name)) is not value:
                self.put(paths[name], None if fitted == [] else fitted)
        if with_conversation:
            self.keeps_turns = False
            self.write_conversation(request.messages)
        if request.tools:
            self.put(("tools",), [self._tool_json(tool) for tool in request.tools])
        if choice and request.tool_choice is None:
            self.put(("tool_choice",), self.free_choice())
        elif choice and choice.name:
            self.put((*choice_path, "name"), choice.name)
        if request.output:
            self.put((*output_path, "schema"), request.output.schema)
            self.put((*output_path, "strict"), request.output.strict)

    def needs_writing(self, messages: list[Message]) -> bool:
        """Whether a conversation that needed no repair still cannot stay as it is."""
        return False

    def tighten_other_functions(self) -> None:  # noqa: B027
        """For the functions that stand anywhere but directly in `tools`."""

    def with_tight_schemas(self, functions: list[Json]) -> list[Json]:
        return [
            changed(one, parameters=tightened(one["parameters"], self.request, "tools.schema"))
            if isinstance(one.get("parameters"), dict)
            else one
            for one in functions
        ]

    def reply_can_be_cut(self) -> bool:
        """Whether it would lose nothing by being written anew."""
        return False

    def free_choice(self) -> Any:
        return "auto"

    def get(self, *path: str) -> Any:
        value: Any = self.body
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def put(self, path: Sequence[str], value: Any) -> None:
        """None removes the field, and the object around it if that is left empty."""
        if self.get(*path) != value:
            self.body = _with(self.body, path, value)

    def _choice(self, path: tuple[str, ...]) -> ToolChoice | None:
        if name := self.get(*path, "name"):
            return ToolChoice("tool", name)
        is_forced = self.get("tool_choice") == "required" or self.get("tool_choice", "type") == "any"
        return ToolChoice("required") if is_forced else None

    def _tool(self, tool: Json) -> Tool:
        if (found := self.read_tool(tool)) is None:
            return Tool("provider_tool", source=tool)
        function, schema = found
        return Tool(function["name"], "", function.get(schema), bool(function.get("strict")), source=tool)

    def _tool_json(self, tool: Tool) -> Json:
        source: Json = tool.source
        if (found := self.read_tool(source)) is None:
            return source
        function, schema = found
        fitted = changed(function, name=tool.name, **{schema: tool.parameters})
        if function.get("strict") and not tool.strict:
            fitted = {**fitted, "strict": False}
        return fitted if function is source else changed(source, function=fitted)

    def read_content(self, content: Any) -> list[Part]:
        if type(content) is str:
            return [TextPart(content)]
        return [self.read_block(block) for block in content or ()]

    def read_block(self, block: Json) -> Part:
        if block.get("type") == self.text_type:
            return TextPart(block["text"], source=block)
        return MediaPart("image", source=block)  # stands for any content that the fitting leaves alone

    def content_json(self, parts: Sequence[Part]) -> str | list[Json]:
        if len(parts) == 1 and isinstance(parts[0], TextPart) and parts[0].source is None:
            return parts[0].text
        return [self.block_json(part) for part in parts]

    def block_json(self, part: Part) -> Json:
        if isinstance(part, TextPart):
            return changed(part.source or {"type": self.text_type}, text=part.text)
        source: Json = part.source
        return source

    def read_result(self, source: Json, id_key: str, content_key: str) -> ToolResultPart:
        content: list[Any] = self.read_content(source.get(content_key))
        result = ToolResultPart(_without_signature(source[id_key]), content)
        result.source = source  # as a keyword, it would double the cost of making a part
        return result

    def result_json(self, result: ToolResultPart, blank: Json, id_key: str, content_key: str) -> Json:
        source = result.source or blank
        content = self.content_json(result.content) if result.content else source.get(content_key)
        return changed(source, **{id_key: result.call_id, content_key: content})

    def read_call(self, id: str, name: str, arguments: Any, source: Json) -> ToolCallPart:
        """A signature that was packed into the id comes from a translated reply, so no native backend reads it."""
        call = ToolCallPart(_without_signature(id), name, arguments if type(arguments) is str else "")
        call.source = source
        if call.id != id:
            self.request.drop("messages.call_signature")
        return call

    def fit_effort_at(self, *path: str, on_chat_api: bool) -> None:
        request, effort = self.request, self.get(*path)
        request.reasoning = asked = Reasoning(effort != "none", effort) if effort else None
        fit_effort(request, on_chat_api=on_chat_api)
        if request.reasoning is not asked:
            self.put(path, request.reasoning.level if request.reasoning else None)


def is_plain_dialogue(messages: Any, first_roles: tuple[str, ...]) -> bool:
    """Whether these are texts with nothing beside them, in turns that alternate."""
    if type(messages) is not list:
        return True  # one text, or nothing that could be mended
    expected = first_roles
    for message in messages:
        if type(message) is not dict or len(message) != 2 or message.get("role") not in expected:
            return False
        if not is_plain_text(message.get("content")):
            return False
        expected = (_NEXT_ROLE[message["role"]],)
    return not messages or messages[-1]["role"] != "system"


def is_plain_text(text: Any) -> bool:
    return type(text) is str and bool(text) and not text.isspace() and not text.startswith(BILLING_HEADER)


def changed(source: Json, **fields: Any) -> Json:
    """`source` itself if it has these values already."""
    news = {name: value for name, value in fields.items() if source.get(name) != value}
    return {**source, **news} if news else source


def without(source: Json, names: Collection[str]) -> Json:
    return {name: value for name, value in source.items() if name not in names}


def _without_signature(packed: str) -> str:
    id, signature = unpack_call_id(packed)
    return pack_call_id(id) if signature else packed


def _with(holder: Any, path: Sequence[str], value: Any) -> Json:
    holder = holder if isinstance(holder, dict) else {}
    if len(path) > 1:
        value = _with(holder.get(path[0]), path[1:], value) or None
    return without(holder, path[:1]) if value is None else {**holder, path[0]: value}
