"""An Envoy that is set up wrongly must not let traffic past the plugins."""

import socket

import httpx
import pytest

from payload_processor.testing import BackendReply
from tests.support import chat, wait_for
from tests.support.backend import HANG, Script
from tests.support.gateway import connection_manager, ext_proc_filter

GUARD = 'plugins: [{type: "tests.support.plugins:DenyEvents"}]'
ROUTER = """
plugins:
- {type: body-field-to-header, parameters: {fieldName: model, headerName: x-model}}
- {type: set-headers, parameters: {request: {set: {x-tag: tagged}}}}
- {type: match-profile-picker, parameters: {default: body, rules: [{profile: headers, path: /headers}]}}
profiles:
- {name: body, plugins: [body-field-to-header]}
- {name: headers, plugins: [set-headers]}
"""


def test_without_allow_mode_override_a_guarded_response_does_not_get_out(start_gateway, backend):
    def forbid_overrides(config):
        ext_proc_filter(config).update(allow_mode_override=False, message_timeout="2s")

    gateway = start_gateway(GUARD, edit_envoy=forbid_overrides)
    backend.script = BackendReply.saying("forbidden")
    response = gateway.http.post("/v1/chat/completions", json=chat())
    assert (response.status_code, response.content) == (504, b"")
    assert backend.requests
    wait_for(lambda: "allow_mode_override" in gateway.log)


@pytest.mark.parametrize("request_mode", ["STREAMED", "BUFFERED_PARTIAL", "NONE"])
def test_a_request_mode_that_hides_the_body_serves_only_chains_that_need_none(start_gateway, backend, request_mode):
    gateway = start_gateway(ROUTER, mode=(request_mode, "NONE"))
    assert gateway.http.post("/v1/chat/completions", json=chat()).status_code == 500
    assert not backend.requests
    assert f"request_body_mode is {request_mode}" in gateway.log
    assert gateway.http.post("/headers", json=chat()).status_code == 200
    assert (backend.last.body, backend.last.headers["x-tag"]) == (chat(), "tagged")


def test_without_request_trailer_mode_a_request_with_only_trailers_does_not_get_past(start_gateway, backend):
    def as_envoy_gateway_does(config):
        connection_manager(config)["http_protocol_options"] = {"enable_trailers": True}
        ext_proc_filter(config)["processing_mode"]["request_trailer_mode"] = "SKIP"

    gateway = start_gateway(ROUTER, edit_envoy=as_envoy_gateway_does)
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(b"POST /x HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx-sum: 1\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    assert not backend.requests


def test_a_response_mode_that_cannot_be_overridden_is_refused_before_the_backend_is_asked(start_gateway, backend):
    gateway = start_gateway(GUARD, mode=("FULL_DUPLEX_STREAMED", "NONE"))
    assert gateway.http.post("/v1/chat/completions", json=chat()).status_code == 500
    assert not backend.requests
    assert "response_body_mode is NONE" in gateway.log


def test_early_end_finishes_the_response_and_cancels_the_backend(start_gateway, backend):
    gateway = start_gateway(GUARD, flags=["--early-end"])
    wire = BackendReply.saying("fine", "forbidden", "more").raw.partition(b"data: [DONE]")[0]
    backend.script = Script(chunks=[wire, HANG])
    response = gateway.http.post("/v1/chat/completions", json=chat(), timeout=httpx.Timeout(20))
    assert b"fine" in response.content and b"more" not in response.content
    assert response.text.endswith('"code":null}}\n\n')
    assert backend.last.disconnected.wait(30)
