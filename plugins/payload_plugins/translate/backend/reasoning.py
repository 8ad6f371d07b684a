"""Telling whether a backend is sent signed or encrypted reasoning, which it may refuse as another account's."""

from payload_plugins.translate.neutral import Json
from payload_processor.internal import holds

# By a piece of the backend's path, what shows reasoning in a body. Claude's and Bedrock's is a "signature".
_MARKS = {
    "/responses": b'"encrypted_content"',
    "/chat/completions": b'"encrypted_content"',
    "enerateContent": b'"thoughtSignature"',
}


def has_signed_reasoning(path: str, sent: bytes, fields: Json) -> bool:
    for piece in _MARKS:
        if piece in path:
            return holds(sent, fields, _MARKS[piece])
    return holds(sent, fields, b'"signature"')
