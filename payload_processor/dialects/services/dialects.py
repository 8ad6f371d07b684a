"""Rerank, moderation, images, speech and transcription."""

from collections.abc import Callable
from contextlib import suppress
from math import ceil
from typing import Any

from payload_processor.api.content.dialect import Asked, Text
from payload_processor.api.limits import Limits
from payload_processor.decoding.normaliser import Normaliser
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.leftovers import LeftoverFinder
from payload_processor.dialects.common.texts import texts_in
from payload_processor.dialects.other import Other
from payload_processor.dialects.services.replies import AllText, UnitsNormaliser

Files = Callable[[], list[bytes]]
_DOCUMENTS_PER_SEARCH = 100
_MOST_IMAGES = 10**6
# Our own rough figures, for a model that is priced by tokens and does not report them.
_TOKENS_PER_IMAGE = 4000
_SPOKEN_TOKENS_PER_CHARACTER = 1.5
_HEARD_TOKENS_PER_SECOND, _WRITTEN_TOKENS_PER_SECOND = 10, 4


class _Counted(Other):
    def normaliser(self, model: str, limits: Limits) -> Normaliser:
        return UnitsNormaliser(model, limits)


class Service(_Counted):
    """Its model reads the `text_fields` of a request."""

    is_known = True

    def _request_texts(self, body: dict[str, Any]) -> list[Text]:
        return [text for name in body if name in (self.text_fields or ()) for text in self._texts_at(body, name)]

    def _texts_at(self, body: dict[str, Any], name: str) -> list[Text]:
        return list(texts_in(body, name, "user"))

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return None


class ServiceWithText(Service):
    """Its reply may hold text too."""

    @property
    def reply_has_text(self) -> bool:
        return True

    def reply_texts(self, body: dict[str, Any]) -> list[Text]:
        return [leftover.text for leftover in AllText().in_reply(body)]

    def leftover_finder(self) -> LeftoverFinder:
        return AllText()


class Rerank(ServiceWithText):
    """Cohere's API, which other vendors and servers follow."""

    name = operation = "rerank"
    billed_by = "searches"
    text_fields = names("query documents texts")
    known_fields = names("model query documents texts top_n top_k return_documents rank_fields max_tokens_per_doc")

    def is_repeatable(self, body: dict[str, Any]) -> bool:
        return True

    def _texts_at(self, body: dict[str, Any], name: str) -> list[Text]:
        """With `rank_fields`, the model reads any field of a document, whatever its name."""
        documents = body[name]
        if "rank_fields" in body and isinstance(documents, list):
            return [Text(documents, position, "user") for position, one in enumerate(documents) if one]
        return super()._texts_at(body, name)

    def asked_units(self, body: dict[str, Any], files: Files) -> Asked:
        documents = body.get("documents") or body.get("texts")
        count = len(documents) if isinstance(documents, list) else 1
        return Asked({"rerank_searches": ceil(count / _DOCUMENTS_PER_SEARCH)})


class Moderations(Service):
    name = "openai-moderations"
    operation = "moderation"
    is_free_unless_priced = True
    text_fields = names("input")
    known_fields = names("model input")

    def is_repeatable(self, body: dict[str, Any]) -> bool:
        return True


class Images(ServiceWithText):
    name = "openai-images"
    operation = "image_generation"
    billed_by = "images"
    reply_is_media = True
    text_fields = names("prompt negative_prompt image images mask")
    known_fields = names("""
        model prompt negative_prompt n size quality style background moderation response_format output_format stream
        partial_images user images input_fidelity previous_request_id encrypted_edit_state svg
    """)

    def asked_units(self, body: dict[str, Any], files: Files) -> Asked:
        given: Any = body.get("n")
        count = 1
        for value in given if isinstance(given, list) else [given]:  # a form's values are text, and may be repeated
            with suppress(TypeError, ValueError, OverflowError):
                count = max(count, min(int(float(value)), _MOST_IMAGES))
        tokens = count * _TOKENS_PER_IMAGE
        return Asked({"images": count}, {"output_tokens": tokens, "output_image_tokens": tokens})


class Speech(Service):
    name = "openai-speech"
    operation = "speech"
    billed_by = "characters"
    reply_is_media = True
    text_fields = names("input instructions")
    known_fields = names("model input instructions voice response_format speed stream_format")

    def asked_units(self, body: dict[str, Any], files: Files) -> Asked:
        count = len(str(body.get("input") or ""))
        tokens = ceil(count * _SPOKEN_TOKENS_PER_CHARACTER)
        return Asked({"input_characters": count}, {"output_tokens": tokens, "output_audio_tokens": tokens})


class Transcriptions(_Counted):
    operation = "transcription"
    billed_by = "seconds"

    def unreadable(self, body: dict[str, Any]) -> str | None:
        return "it holds audio"

    def asked_units(self, body: dict[str, Any], files: Files) -> Asked:
        from payload_processor.dialects.services.audio_length import seconds_of  # few gateways need its library

        seconds = sum(map(seconds_of, files()))
        heard, written = ceil(seconds * _HEARD_TOKENS_PER_SECOND), ceil(seconds * _WRITTEN_TOKENS_PER_SECOND)
        tokens = {"input_tokens": heard, "input_audio_tokens": heard, "output_tokens": written}
        return Asked({"audio_seconds": seconds}, tokens)
