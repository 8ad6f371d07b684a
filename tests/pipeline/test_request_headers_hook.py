"""The hook that runs before a request's body is read."""

import pytest

from payload_processor import Reject
from payload_processor.testing import BackendReply
from tests.support import chat

HERE = "tests.pipeline.test_request_headers_hook"
REPLY = BackendReply.saying("Hi", stream=False)


class Gate:
    def __init__(self):
        self.ended = []

    async def process_request_headers(self, state, request):
        if "x-peek" in request.headers:
            request.body.get("model")
        if "x-name" not in request.headers:
            raise Reject(401, "Who are you?")
        state.client = request.headers["x-name"]
        del request.headers["x-name"]

    def pre_process(self, state, request):
        request.headers["x-order"] = "gate"

    def on_finish(self, state, outcome):
        self.ended.append(outcome.status)


class Other:
    def pre_process(self, state, request):
        request.headers["x-order"] = f"{request.headers.get('x-order')}, then {state.client}"


PLUGINS = [{"name": "other", "type": f"{HERE}:Other"}, {"name": "gate", "type": f"{HERE}:Gate"}]
LAYOUTS = {
    "one list": {},
    "listed last": {"preProcessing": ["other", "gate"], "profiles": [{"name": "p", "plugins": []}]},
    "in the profile": {"preProcessing": ["other"], "profiles": [{"name": "p", "plugins": ["gate"]}]},
    "not listed": {"preProcessing": ["other"], "profiles": [{"name": "p", "plugins": []}]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_runs_first_for_every_request_wherever_it_is_listed(harness, layout):
    gateway = harness({"plugins": PLUGINS, **LAYOUTS[layout]})
    sent = gateway.send(chat(), REPLY, headers={"x-name": "blue"}).upstream.headers
    assert (sent["x-order"], sent.get("x-name")) == ("gate, then blue", None)
    assert gateway.send(b"{not json", REPLY).status == 401
    assert gateway.plugin("gate").ended == [200, 401]


def test_reading_the_body_there_is_an_error_and_not_an_empty_body(harness, caplog):
    result = harness({"plugins": PLUGINS}).send(chat(), REPLY, headers={"x-name": "blue", "x-peek": "1"})
    assert result.status == 500
    assert "read it in pre_process" in caplog.text
