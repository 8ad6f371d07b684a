"""Requests in OpenAI's text completions API."""

from payload_plugins.translate.formats.chat.read import above_one, read_generation
from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.formats.format import Format
from payload_plugins.translate.formats.spellings import CHAT_ONLY, EMBEDDING_ONLY, Spellings
from payload_plugins.translate.neutral import CompletionsRequest, Json, invalid, untranslatable


class _Spellings(Spellings):
    foreign = EMBEDDING_ONLY | CHAT_ONLY


def read_completions(body: Json) -> CompletionsRequest:
    fields = Fields(body)
    prompt = fields.any("prompt")
    if prompt is None:
        raise invalid("prompt is required.")
    if isinstance(prompt, list) and len(prompt) == 1:
        [prompt] = prompt
    if not isinstance(prompt, str):
        raise untranslatable("several prompts or token ids; send prompt as one string")
    if "messages" in fields.rest:
        raise invalid("A request cannot have both messages and prompt.")
    request = CompletionsRequest()
    request.prompt, request.suffix, request.echo = prompt, fields.text("suffix") or None, fields.flag("echo") or None
    request.best_of, request.logprobs = above_one(fields, "best_of"), fields.integer("logprobs")
    read_generation(fields, request)
    return request


COMPLETIONS = Format(_Spellings(), read_completions)
