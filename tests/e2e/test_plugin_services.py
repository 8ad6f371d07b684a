"""Blocking hooks and `context.http`, through real Envoy."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from payload_processor.testing import BackendReply
from tests.support import chat, wait_for
from tests.support.backend import HANG, Backend, Script

CHAT = "/v1/chat/completions"
EXAMPLE = "examples.retrieval-and-audit"
REPLY = BackendReply.saying("At ", "nine.")


@pytest.fixture(scope="module")
def services():
    started = Backend()
    yield started
    started.close()


@pytest.fixture(scope="module")
def gateway(start_module_gateway, services):
    plugins = [
        {"type": "tests.pipeline.unruly:Slow"},
        {
            "type": f"{EXAMPLE}.retrieval:Retrieval",
            "parameters": {"url": f"{services.url}/search"},
            "onError": "skip",
            "timeout": 1,
        },
        {"type": f"{EXAMPLE}.audit:Audit", "parameters": {"url": f"{services.url}/records"}},
    ]
    return start_module_gateway({"plugins": plugins}, flags=["--max-blocking-threads=2", "--max-blocking-queue=1"])


@pytest.fixture(autouse=True)
def answers(backend, services):
    services.reset()
    backend.script, services.script = REPLY, Script({"passages": ["We open at nine."]})


def test_the_examples_call_their_services_and_the_stream_is_not_buffered(gateway, backend, services):
    go_on, cut = threading.Event(), REPLY.raw.index(b"data:", REPLY.raw.index(b"At "))
    backend.script = Script(chunks=[REPLY.raw[:cut], go_on, REPLY.raw[cut:]])
    with gateway.http.stream("POST", CHAT, json=chat("When?", stream=True)) as reply:
        lines = reply.iter_lines()
        assert any("At " in line for line in lines)
        go_on.set()
        list(lines)
    assert backend.last.body["messages"][-1]["content"] == "We open at nine.\n\nWhen?"
    wait_for(lambda: len(services.requests) == 2)
    assert [request.path for request in services.requests] == ["/search", "/records"]
    assert (services.requests[0].body, services.last.body["answer"]) == ({"query": "When?"}, "At nine.")


@pytest.mark.parametrize("answer", [Script({}, 500), Script(chunks=[b"{", HANG])], ids=["error", "timeout"])
def test_a_service_that_fails_is_skipped(gateway, backend, services, answer):
    services.script = lambda received: answer if received.path == "/search" else Script({})
    assert gateway.http.post(CHAT, json=chat("When?", stream=True)).content == REPLY.raw
    assert backend.last.body == chat("When?", stream=True)
    wait_for(lambda: services.last.path == "/records")


def test_a_blocked_hook_holds_up_nobody_else_until_the_queue_is_full(gateway, tmp_path):
    def post(name=None):
        headers = {"x-wait-for": str(tmp_path / name)} if name else {}
        return gateway.http.post(CHAT, json=chat(stream=True), headers=headers).status_code

    with ThreadPoolExecutor(4) as clients:
        first = clients.submit(post, "a")
        wait_for((tmp_path / "a.waiting").exists)
        assert post() == 200
        second = clients.submit(post, "b")
        wait_for((tmp_path / "b.waiting").exists)
        others = [clients.submit(post) for _ in range(2)]
        wait_for(lambda: any(other.done() for other in others))
        for name in "ab":
            (tmp_path / name).touch()
        assert sorted(call.result() for call in (first, second, *others)) == [200, 200, 200, 503]
