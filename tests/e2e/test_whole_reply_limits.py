"""A buffered reply is bounded by --max-response-bytes, and not by the smaller limits on streams."""

import pytest

from payload_processor.testing import BackendReply
from tests.support import chat
from tests.support.backend import Script

FLAGS = ["--max-response-bytes=200000", "--max-stream-state-bytes=20000", "--max-frame-bytes=20000"]
LONG = "word " * 20_000
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
REQUESTS = {CHAT: chat(), MESSAGES: chat(max_tokens=9), RESPONSES: {"model": "m", "input": "Hi"}}
CONFIG = """
plugins:
- {type: deny-content, parameters: {phrases: [bluebird]}}
- {type: redact-pii, parameters: {entities: [email]}}
- type: token-usage
- type: translate
  parameters:
    unmatched: pass
    backends: [{name: only-chat, provider: openai, url: "%s", models: [translated]}]
"""


@pytest.fixture(scope="module")
def gateway(start_module_gateway, module_backend):
    return start_module_gateway(CONFIG % f"{module_backend.url}/v1", flags=FLAGS)


@pytest.mark.parametrize("path", REQUESTS)
def test_a_large_unknown_field_or_text_passes(gateway, backend, path):
    for reply in (
        {**BackendReply.saying("Hello", stream=False, path=path).body, "unknown": LONG},
        BackendReply.saying("", stream=False, path=path).body | {"unknown": {"inner": [LONG]}},
        BackendReply.saying(LONG, stream=False, path=path).body,
    ):
        backend.script = Script(reply)
        assert gateway.http.post(path, json=REQUESTS[path]).json() == reply


def test_a_large_reply_is_still_guarded(gateway, backend):
    backend.script = BackendReply.saying(LONG + "bluebird", stream=False)
    assert gateway.http.post(CHAT, json=chat()).status_code == 403


@pytest.mark.parametrize("stream", [False, True])
def test_a_large_reply_can_be_translated(gateway, backend, stream):
    backend.script = BackendReply.saying(LONG, stream=False)
    reply = gateway.http.post(MESSAGES, json=chat(model="translated", max_tokens=9, stream=stream))
    assert (reply.status_code, reply.text.count("word")) == (200, 20_000)


def test_past_its_own_limit_the_error_names_that(gateway, backend):
    backend.script = BackendReply.saying(LONG * 3, stream=False)
    reply = gateway.http.post(CHAT, json=chat())
    assert reply.status_code == 502
    assert "--max-response-bytes" in reply.text


def test_a_stream_keeps_its_limits(gateway, backend):
    backend.script = BackendReply.saying("Hello", LONG)
    assert "--max-frame-bytes" in gateway.http.post(CHAT, json=chat(stream=True)).text
