"""Envoy before 1.40 can hang on an empty chunked response if full duplex is selected late. We select it early."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import chat
from tests.support.backend import Script

EMPTY = {
    "chunked": Script(chunks=[], headers={"content-type": "text/plain"}),
    "declared": Script(headers={"content-type": "text/plain"}),
    "error": Script(status=503, chunks=[], headers={"content-type": "application/json"}),
}


def test_every_kind_of_empty_response_ends(start_gateway, backend):
    gateway = start_gateway('plugins: [{type: "tests.support.plugins:UpperEvents"}]')
    backend.script = lambda received: EMPTY[received.body["model"]]

    def ask(kind):
        reply = gateway.http.post("/v1/chat/completions", json=chat(model=kind), timeout=30)
        return kind, reply.status_code

    # A 200 without a body is no chat completion.
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(ask, [*EMPTY] * 30)) == {("chunked", 502), ("declared", 502), ("error", 503)}
