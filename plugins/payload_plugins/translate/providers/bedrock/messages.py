"""A neutral conversation as Converse's `messages`."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from payload_plugins.translate import (
    ChatRequest,
    Json,
    MediaPart,
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    untranslatable,
)
from payload_plugins.translate.providers.bedrock.family import Family
from payload_plugins.translate.providers.cloud_bodies import media_type_of
from payload_plugins.translate.turns import GEMINI_MARK, no_messages, turns_of

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_CALL_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
_NOT_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_NOT_IN_DOCUMENT_NAME = re.compile(r"[^a-zA-Z0-9()\[\]-]+")
_AUDIO = ("mp3", "opus", "wav", "aac", "flac", "mp4", "ogg", "m4a", "mpeg", "pcm", "webm")
_FORMATS = {
    "image": {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")},
    "audio": {f"audio/{name}": name for name in _AUDIO},
    "document": {
        "application/pdf": "pdf",
        "application/msword": "doc",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
        "application/vnd.ms-excel": "xls",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
        "text/csv": "csv",
        "text/html": "html",
        "text/markdown": "md",
        "text/plain": "txt",
    },
}


def tool_name(name: str) -> str:
    """The name itself if Converse takes it, or else a stand-in that is the same in every request."""
    if _NAME.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{_NOT_IN_NAME.sub('_', name[:47])}_{digest[:16]}"


def cache_point(marker: Json, family: Family) -> Json:
    ttl = {"ttl": "1h"} if marker.get("ttl") == "1h" and family.is_claude else {}
    return {"cachePoint": {"type": "default", **ttl}}


class MessageWriter:
    """Serves one request. `called` gathers the names of the tools that its history calls."""

    def __init__(self, request: ChatRequest, family: Family, *, allow_storage_urls: bool) -> None:
        self._request = request
        self._family = family
        self._allow_storage_urls = allow_storage_urls
        self._takes_extras = family.is_claude or family.is_nova  # cache points, and the status of a result
        self._id_uses: Counter[str] = Counter()
        self._document_names: Counter[str] = Counter()
        self.called: dict[str, None] = {}
        request.take("past_reasoning")
        if self._takes_extras:
            request.take("cache_markers")
            request.take("tool_errors")

    def messages(self) -> list[Json]:
        messages: list[Json] = []
        for turn in turns_of(self._request):
            blocks = self.blocks(turn.parts)
            if blocks and messages and messages[-1]["role"] == turn.role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": turn.role, "content": blocks})
        if not messages:
            raise no_messages()
        if messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
            last["text"] = last["text"].rstrip()  # a prefill must not end in white space
        if messages[0]["role"] == "assistant":  # a greeting, say; but the user must speak first
            messages.insert(0, {"role": "user", "content": [{"text": "."}]})
        return messages

    def blocks(self, parts: Sequence[Part]) -> list[Json]:
        blocks: list[Json] = []
        for part in parts:
            if block := self._block(part):
                blocks.append(block)
            inner = part.content if isinstance(part, ToolResultPart) else ()
            self.mark(blocks, part.cache or next((one.cache for one in inner if one.cache), None))
        return blocks

    def mark(self, blocks: list[Json], marker: Json | None) -> None:
        if marker and self._takes_extras and blocks and not blocks[-1].keys() & {"cachePoint", "reasoningContent"}:
            blocks.append(cache_point(marker, self._family))

    def _block(self, part: Part) -> Json | None:
        if isinstance(part, TextPart):
            return {"text": part.text} if part.text.strip() else None
        if isinstance(part, MediaPart):
            return self._media(part)
        if isinstance(part, ReasoningPart):
            return self._reasoning(part)
        if isinstance(part, ToolCallPart):
            self._id_uses[part.id] += 1
            self.called[part.name] = None
            use = {"toolUseId": self._id(part.id), "name": tool_name(part.name), "input": part.parsed_arguments()}
            return {"toolUse": use}
        content = [block for block in map(self._block, part.content) if block] or [{"text": "(no output)"}]
        status = {"status": "error"} if part.is_error and self._takes_extras else {}
        return {"toolResult": {"toolUseId": self._id(part.call_id), "content": content, **status}}

    def _reasoning(self, part: ReasoningPart) -> Json | None:
        signature = "" if part.signature.startswith(GEMINI_MARK) else part.signature
        if signature and part.redacted:
            return {"reasoningContent": {"redactedContent": signature}}
        if signature or (part.text and self._family.takes_unsigned_reasoning):
            signed = {"signature": signature} if signature else {}
            return {"reasoningContent": {"reasoningText": {"text": part.text, **signed}}}
        self._request.drop("past_reasoning")
        return None

    def _id(self, id: str) -> str:
        """Other providers number calls anew in each turn, and Converse wants no id twice."""
        if (uses := self._id_uses[id]) > 1:
            id = f"{id}__{uses}"
        return id if _CALL_ID.fullmatch(id) and not self._family.is_claude else tool_name(id)

    def _media(self, part: MediaPart) -> Json:
        if not part.url:
            source: Json = {"bytes": part.data}
        elif part.url.startswith("s3://") and self._allow_storage_urls:
            source = {"s3Location": {"uri": part.url}}
        else:
            raise untranslatable("media by URL; send it as base64, or by s3:// if its allowStorageUrls option is set")
        media_type = media_type_of(part)
        if not (name := _FORMATS[part.kind].get(media_type)):
            raise untranslatable(f'media of the type "{media_type[:100]}"')
        block = {"format": name, "source": source}
        if part.kind == "document":
            title = _NOT_IN_DOCUMENT_NAME.sub(" ", part.name[:150]).strip() or "document"
            self._document_names[title] += 1
            block["name"] = title if (uses := self._document_names[title]) == 1 else f"{title} [{uses}]"
        return {part.kind: block}
