"""Telling whether a backend is sent signed or encrypted reasoning, which it may refuse as another account's."""

# By a piece of the backend's path, what shows reasoning in a body. Claude's and Bedrock's is a "signature".
_MARKS = {
    "/responses": b'"encrypted_content"',
    "/chat/completions": b'"encrypted_content"',
    "enerateContent": b'"thoughtSignature"',
}


def has_signed_reasoning(path: str, sent: bytes) -> bool:
    return next((mark for piece, mark in _MARKS.items() if piece in path), b'"signature"') in sent
