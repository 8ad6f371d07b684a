"""`/v1/chat/completions` and `/v1/completions`."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from payload_processor.api.content.dialect import KeepsTool, Text, Writer
from payload_processor.api.content.events import Event
from payload_processor.api.content.frames import Frame
from payload_processor.api.errors import Reject
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.chat import assembly, request_fields
from payload_processor.dialects.chat.leftovers import ChatLeftovers, CompletionsLeftovers
from payload_processor.dialects.chat.normaliser import CompletionsNormaliser
from payload_processor.dialects.chat.offered_tools import keep_tools
from payload_processor.dialects.chat.rewriter import ChunkRewriter, UsageHider
from payload_processor.dialects.chat.shapes import DONE, ChatShape, TextShape
from payload_processor.dialects.chat.side_texts import ChatWithSideTexts
from payload_processor.dialects.chat.writer import ChunkWriter, text_reply
from payload_processor.dialects.common.base import SERVERS_OUTPUT_LIMITS, Rewriter, WireDialect
from payload_processor.dialects.common.conversation import append_text, prepend_text, text_of
from payload_processor.dialects.common.leftovers import Copies, LeftoverFinder
from payload_processor.dialects.common.rounds import Speaker, says_something
from payload_processor.dialects.common.texts import definitions, objects, texts_in, token_id_problem

# vLLM renders the last three into the prompt.
_PROMPT_FIELDS = ("messages", "prediction", "documents", "chat_template", "chat_template_kwargs")
_DEFINITION_FIELDS = ("tools", "functions", "response_format")


def _drop_copies_of_text(choice: dict[str, Any]) -> None:
    for name in ("logprobs", "token_ids"):
        if choice.get(name):
            choice[name] = None


class Completions(WireDialect):
    name = "openai-completions"
    operation = "text_completion"
    omissible_end = (DONE,)
    output_limit_fields: tuple[str, ...] = ("max_tokens",)
    output_limit_overrides = SERVERS_OUTPUT_LIMITS
    batch_field = "prompt"
    known_fields = request_fields.COMPLETIONS
    _settings = request_fields.SETTINGS
    _conversation = request_fields.CONVERSATION
    _inner_fields = request_fields.INNER
    _containers = request_fields.CONTAINERS
    _shape = TextShape
    _reply_field = "text"
    _messages_field = "prompt"
    text_fields: tuple[str, ...] = ("prompt", "suffix")

    def last_user_text(self, body: dict[str, Any]) -> str:
        prompts = body.get("prompt")
        if isinstance(prompts, list):
            return "\n".join(prompt for prompt in prompts if isinstance(prompt, str))
        return text_of(prompts)

    def add_instructions(self, body: dict[str, Any], text: str) -> bool:
        if problem := self.unreadable(body):
            raise Reject(400, f"The gateway cannot add to this request, because {problem}.", code="invalid_value")
        if isinstance(prompts := body.get("prompt"), list):
            body["prompt"] = [f"{text}\n\n{prompt or ''}" for prompt in prompts]
        else:
            prepend_text(body, "prompt", text)
        return True

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        return [*texts_in(body, "prompt", "user"), *texts_in(body, "suffix", "user")]

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return "its prompt is embeddings" if body.get("prompt_embeds") else token_id_problem(body.get("prompt"))

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        return [
            text
            for choice in objects(body.get("choices"))
            for text in texts_in(choice, self._reply_field, "assistant", "text", partial(_drop_copies_of_text, choice))
        ]

    def wants_usage(self, body: dict[str, Any]) -> bool:
        options = body.get("stream_options")
        return isinstance(options, dict) and bool(options.get("include_usage"))

    def ask_for_usage(self, body: dict[str, Any]) -> bool:
        options = body.get("stream_options") or {}
        if body.get("stream") not in (True, "true") or self.wants_usage(body) or not isinstance(options, dict):
            return False
        body["stream_options"] = {**options, "include_usage": True}
        return True

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return CompletionsNormaliser(model, limits)

    def rewriter(self, limits: Limits, *, observed: bool, hide_usage: bool, copies: Copies | None = None) -> Rewriter:
        if observed:
            return UsageHider(hide_usage)
        return ChunkRewriter(self._shape(), limits, copies or Copies(), hide_usage=hide_usage)

    def leftover_finder(self) -> LeftoverFinder:
        return CompletionsLeftovers()

    def writer(self, *, include_usage: bool = True, limits: Limits = DEFAULT_LIMITS) -> Writer:
        return ChunkWriter(self._shape(), limits, include_usage=include_usage)

    def assemble(self, frames: Iterable[Frame]) -> dict[str, Any]:
        return assembly.assemble(self._shape(), frames)

    def text_reply(self, events: Sequence[Event]) -> dict[str, Any] | None:
        return text_reply(self._shape(), events)

    def restream(self, reply: dict[str, Any], *, include_usage: bool = True) -> list[Frame]:
        return assembly.restream(self._shape(), reply, include_usage=include_usage)


class Chat(Completions):
    name = "openai-chat"
    operation = "chat"
    output_limit_fields = ("max_tokens", "max_completion_tokens")
    batch_field = ""
    known_fields = request_fields.CHAT
    _shape = ChatShape
    _reply_field = "message"
    _messages_field = "messages"
    # The last two are OpenRouter's and xAI's.
    _server_state_fields = ("store", "web_search_options", "mcp_servers", "plugins", "search_parameters")
    text_fields = (*_PROMPT_FIELDS, *_DEFINITION_FIELDS)
    turns_field = "messages"

    last_user_text = WireDialect.last_user_text

    def speaker(self, turn: dict[str, Any]) -> Speaker:
        role = turn.get("role")
        if role == "assistant":
            return "assistant" if turn.get("tool_calls") or says_something(turn.get("content")) else None
        return "user" if role == "tool" or (role == "user" and says_something(turn.get("content"))) else None

    def keep_tools(self, body: dict[str, Any], keeps: KeepsTool) -> None:
        keep_tools(body, keeps)

    def add_instructions(self, body: dict[str, Any], text: str) -> bool:
        if not isinstance(messages := body.get("messages"), list):
            raise Reject(400, "messages must be a list.", code="invalid_value")
        # Many chat templates take only one system message, so an opening one is added to.
        opening = list(takewhile(lambda message: message.get("role") in ("system", "developer"), objects(messages)))
        if opening:
            append_text(opening[-1], "content", text)
        else:
            messages.insert(0, {"role": "system", "content": text})
        return True

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        texts = [text for name in _PROMPT_FIELDS if body.get(name) for text in texts_in(body, name, "user")]
        return texts + definitions(body, *_DEFINITION_FIELDS)

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return None if isinstance(body.get("messages"), list) else "it has no list of messages"

    def leftover_finder(self) -> LeftoverFinder:
        return ChatLeftovers()

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        copies = [text for choice in objects(body.get("choices")) for text in texts_in(choice, "delta", "assistant")]
        return super().reply_texts(body) + copies

    def with_unstreamed(self, edited: dict[str, Any], reply: dict[str, Any], copies: Copies) -> dict[str, Any]:
        for new, old in zip(
            edited["choices"], sorted(reply["choices"], key=lambda one: one.get("index") or 0), strict=False
        ):
            if (
                "delta" in old
                and (copies.are_guarded or not any(texts_in(old, "delta", "assistant")))
                and old.get("message")
            ):
                new["delta"] = old["delta"]
        return super().with_unstreamed(edited, reply, copies)

    def unreadable_reply(self, body: dict[str, Any]) -> str | None:
        modalities = body.get("modalities")
        return "it asks for audio" if isinstance(modalities, list) and "audio" in modalities else None

    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return ChatWithSideTexts(model, limits)
