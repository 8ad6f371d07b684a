"""What the request bodies of several providers have in common."""

import mimetypes

from payload_plugins.translate import Json, MediaPart


def only(body: Json, *names: str) -> Json:
    return {name: body[name] for name in names if name in body}


def merged(configured: Json, translated: Json) -> Json:
    """Both, at every depth. Where they differ the translated value wins. Neither is changed."""
    result = configured | translated
    for name, value in configured.items():
        if isinstance(value, dict) and isinstance(translated.get(name), dict):
            result[name] = merged(value, translated[name])
    return result


def media_type_of(part: MediaPart) -> str:
    """Both clouds insist on a type, and clients give none with a URL."""
    guessed = part.media_type or mimetypes.guess_type(part.url.partition("?")[0].rpartition("/")[2])[0]
    return guessed or ("image/jpeg" if part.kind == "image" else "application/pdf")
