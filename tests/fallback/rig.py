"""Groups, requests and replies that the fallback tests share."""

from payload_processor import Usage
from payload_processor.testing import BackendReply
from tests.support import chat
from tests.translate.backends import backend_config, chunk, sse, translate

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
ANTHROPIC_OPENING = (
    "event: message_start\n"
    'data: {"type":"message_start","message":{"id":"x","model":"lost","content":[],"usage":{}}}\n\n'
    "event: content_block_start\n"
    'data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}\n\n'
    'event: ping\ndata: {"type":"ping"}\n\n'
)
OPENING = sse(chunk({"role": "assistant", "content": ""}))
ERROR_FRAME = sse({"error": {"message": "The engine died.", "type": "server_error"}})


def key_of(name):
    return f"secret-of-{name}"


def server(name, provider="openai", **fields):
    return backend_config(provider, **{"name": name, "apiKey": key_of(name), "models": [], **fields})


def group(backends="a", fallbacks=({"name": "claude", "model": "claude-haiku-4-5"},), models="m", **settings):
    return {"models": models, "backends": backends, "fallbacks": list(fallbacks), **settings}


def config(*groups, before=(), **a):
    """The backends a, b and c speak OpenAI's API, and claude Anthropic's."""
    servers = [server("a", **a), server("b"), server("c"), server("claude", "anthropic")]
    return translate(*servers, groups=list(groups or [group()]), before=before)


def ask(path=CHAT, model="m", **fields):
    if path == RESPONSES:
        return {"model": model, "input": "Hi", **fields}
    return chat(model=model, **({"max_tokens": 50} if path == MESSAGES else {}), **fields)


def answers(request):
    """In the API and the form that the request asks for."""
    stream, model, usage = bool(request.body.get("stream")), request.body["model"], Usage(7, 2)
    return BackendReply.saying("Hel", "lo", stream=stream, path=request.path, model=model, usage=usage)


def error(status, message="It went wrong.", headers=None, **fields):
    return BackendReply({"error": {"message": message, **fields}}, status, headers or {})


def tried(result):
    return [f"{attempt.backend} {attempt.result}" for attempt in result.attempts]
