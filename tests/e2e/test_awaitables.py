"""Whatever a hook returns that can be awaited is awaited."""

import pytest

from payload_processor.testing import BackendReply
from tests.e2e.awaitables import KINDS
from tests.support import chat, wait_for

CONFIG = """
plugins:
- type: tests.e2e.awaitables:Guard
- type: tests.e2e.awaitables:Selection
- type: model-selector
"""
REFUSING_HOOKS = [
    "pre_process",
    "process_request",
    "process_response_headers",
    "process_response",
    "process_response_chunk",
    "post_process",
]


@pytest.fixture(scope="module")
def gateway(start_module_gateway):
    return start_module_gateway(CONFIG)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_awaitable_is_awaited_in_every_hook(gateway, backend, kind):
    backend.script = BackendReply.saying("quiet", stream=False)
    reply = gateway.http.post("/v1/chat/completions", json=chat(), headers={"x-kind": kind})
    assert reply.json()["choices"][0]["message"]["content"] == "QUIET"
    assert backend.last.body["model"] == "large"
    wait_for(lambda: gateway.metric("test_finished_total", kind=kind) == 1)
    for hook in REFUSING_HOOKS:
        reply = gateway.http.post("/v1/chat/completions", json=chat(), headers={"x-kind": kind, "x-refuse-in": hook})
        assert (reply.status_code, reply.json()["error"]["message"]) == (403, f"Refused in {hook}.")
