"""All that guards read of a request: what its model reads, and the other fields that its provider is sent."""

import re
from collections.abc import Iterator
from typing import Any, cast

from payload_processor.api.content.dialect import Text
from payload_processor.api.encoding.runs import Run
from payload_processor.api.messages.message import peek, skim
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.dialects.common.attachments import attachment_at
from payload_processor.dialects.common.base import WireDialect
from payload_processor.dialects.common.keys import names
from payload_processor.dialects.common.texts import is_label, objects, texts_in

_BASE64_URL = re.compile(r"data:[\w.+/-]{1,100};base64,[A-Za-z0-9+/]*+=*")
_ROLE = "request"
# The client chooses what these hold, so a value that looks like a label may be a phone number or a name.
_FREE = names("""
    user metadata labels safety_identifier prompt_cache_key stop stop_sequences web_search_options
    grammar json_schema structured_outputs
""")
_CONNECTION = ("url", "authorization_token")  # the provider reaches an MCP server with these


def guarded_texts(request: InferenceRequest, place: Run | str | None = None) -> list[Text]:
    """Whoever edits one must call `look_for_edits`.

    With a `place`, only the share that stands there, which depends on nothing else in the body. It is a run of turns
    that are objects, one of the dialect's `prompt_fields`, or "" for all other fields.
    """
    if place is not None:
        return _texts_at(cast("WireDialect", request.dialect), request, place)
    request.check_keys()
    dialect, body = request.dialect, peek(request)
    texts = dialect.request_texts(body)
    if not isinstance(dialect, WireDialect) or dialect.text_fields is None:
        return texts
    return (texts if dialect.generates else _without_media(texts)) + _texts_beside(dialect, body)


def _texts_at(dialect: WireDialect, request: InferenceRequest, place: Run | str) -> list[Text]:
    if isinstance(place, Run):
        texts = dialect.turn_texts(place.turns)
    elif place:
        body = peek(request) if place == dialect.turns_field else skim(request)
        texts = dialect.request_texts(alone := {place: body[place]})
        for text in texts:
            text.holder = body if text.holder is alone else text.holder
    else:  # these have no text of the prompt, but their keys are checked
        read = dialect.prompt_fields(body := skim(request))
        return dialect.request_texts({key: body[key] for key in body if key not in read}) + _texts_beside(dialect, body)
    return texts if dialect.generates else _without_media(texts)  # there a picture may stand in any field


def _texts_beside(dialect: WireDialect, body: dict[str, Any]) -> list[Text]:
    texts: list[Text] = []
    read = dialect.text_fields or ()
    for name, value in body.items():
        if name not in read and name != "model" and value and isinstance(value, str | list | dict):
            texts += _other_texts(body, name, is_setting=name in dialect.known_fields and name not in _FREE)
    return _without_media(texts)


def _without_media(texts: list[Text]) -> list[Text]:
    return [found for text in texts for found in _unless_media(text)]


def _unless_media(text: Text) -> list[Text]:
    """Base64 spells a short phrase by chance, and masking would break its file."""
    stored = text.holder[text.key]
    if type(text) is not Text or type(stored) is not str or not _BASE64_URL.fullmatch(stored):
        return [text]
    return attachment_at(text.holder, text.key, text.role, None)


def _other_texts(body: dict[str, Any], name: str, *, is_setting: bool) -> Iterator[Text]:
    if name == "mcp_servers":
        for server in objects(body[name]):
            yield from (text for key in server if key not in _CONNECTION for text in texts_in(server, key, _ROLE))
    elif is_setting:
        yield from (text for text in texts_in(body, name, _ROLE) if not is_label(text.value))
    elif name in ("metadata", "labels"):
        yield Text(body, name, _ROLE)  # whole, since its keys are the client's too
    else:
        yield from texts_in(body, name, _ROLE)
