"""Configs and wire formats that the translation tests share."""

import json

KEY = "sk-test-provider-key"


def backend_config(provider="openai", **fields):
    backend = {"name": "b", "provider": provider, "url": "http://127.0.0.1:9", "apiKey": KEY, **fields}
    return {name: value for name, value in backend.items() if value is not None}


def translate(*backends, before=(), **parameters):
    return {"plugins": [*before, {"type": "translate", "parameters": {"backends": list(backends), **parameters}}]}


def sse(*frames):
    return "".join(f"data: {frame if isinstance(frame, str) else json.dumps(frame)}\n\n" for frame in frames)


def chunk(delta, finish_reason=None, **fields):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"object": "chat.completion.chunk", "id": "", "model": "served", "choices": [choice], **fields}


def token_stream(*texts, reason="eos_token"):
    """TGI's native stream. The last text is a special token if the reason is eos_token."""
    frames = [{"token": {"text": text, "logprob": -0.5, "special": False}, "generated_text": None} for text in texts]
    frames[-1]["token"]["special"] = reason == "eos_token"
    details = {"finish_reason": reason, "generated_tokens": len(texts), "input_length": 4}
    frames[-1] |= {"generated_text": "".join(texts), "details": details}
    return sse(*frames)


def backends_words(message):
    """An error's message, without the gateway's note that a rejected key is its own."""
    return message.rpartition("rejected the gateway's key, not yours: ")[2]


def dropped(result):
    return set(filter(None, result.headers.get("x-gateway-dropped-fields", "").split(", ")))
