"""A client that leaves once it has the end marker has not aborted, however the marker is spelled or cut."""

import pytest

from payload_processor.testing import BackendReply, Harness
from tests.support import chat, wait_for
from tests.support.backend import HANG, Script

CONFIG = {"plugins": [{"type": "tests.support.plugins:CountOutcomes"}]}
ENDINGS = [
    ("/v1/messages", b'event: message_stop\ndata: {"type":"message_stop"     }\n\n'),
    ("/v1/responses", b'event: response.completed\ndata: {"response":{},"type":"response.completed"}\n\n'),
    ("/v1/responses", b'data: {"type": "response.incomplete", "response": {}}\r\n\r\n'),
    ("/v1/chat/completions", b"data:[DONE]\r\n\r\n"),
    ("/v1/models/claude:streamRawPredict", b'data: {"type":"message_stop","metrics":{}}\n\n: bye\n\n'),
]
MENTION = b'data: {"type":"text","text":"data: [DONE] message_stop response.completed"}\n\n'


@pytest.fixture(scope="module")
def gateway(start_module_gateway):
    return start_module_gateway(CONFIG)


def test_through_envoy(gateway, backend):
    for number, (path, ending) in enumerate(ENDINGS, 1):
        backend.script = Script(headers={"content-type": "text/event-stream"}, chunks=[MENTION, ending, HANG])
        with gateway.http.stream("POST", path, json=chat(stream=True)) as reply:
            received = b""
            for chunk in reply.iter_raw():
                if (received := received + chunk).endswith(ending):
                    break
        wait_for(lambda number=number: gateway.metric("test_outcomes_total", kind="completed") == number)


@pytest.mark.parametrize(("path", "ending"), ENDINGS)
def test_wherever_the_bytes_are_cut(path, ending):
    reply = BackendReply(MENTION + ending + b": never sent\n\n")
    end = len(MENTION + ending)
    with Harness(CONFIG) as harness:
        for cut in range(len(MENTION) - 2, end, 3):
            assert harness.send(chat(), reply, path=path, cuts=[cut], abort_after=end).outcome.kind == "completed"
        assert harness.send(chat(), reply, path=path, abort_after=len(MENTION)).outcome.kind == "aborted"
