import json
import random
import signal
import subprocess

import httpx
import pytest

from tests.server.rig import Load, ask, is_gone, open_stream, stamp_of, stamped
from tests.server.slow_client import SlowHttp2Client
from tests.support import chat, free_port, is_listening, wait_for
from tests.support.backend import Script
from tests.support.gateway import FULL_DUPLEX, MODES, ext_proc_filter


def add_replica(port):
    def edit(config):
        endpoints = config["static_resources"]["clusters"][0]["load_assignment"]["endpoints"][0]["lb_endpoints"]
        endpoints.append({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}})

    return edit


def start(rig, command, **flags):
    if command == "run":
        return rig.run(**flags)
    server = rig.serve(**flags)
    return server, rig.envoy(server)


@pytest.mark.parametrize("command", ["serve", "run"])
def test_sigterm_fails_readiness_and_serves_on_and_ctrl_c_then_cuts_it_short(plain_rig, backend, command):
    server, client = start(plain_rig, command, drain_delay="1h")
    assert (server.health(), server.probe("/healthz")) == ("SERVING", 200)
    server.signal(signal.SIGTERM)
    wait_for(lambda: server.probe("/readyz") == 503, "readiness to fail")
    server.signal(signal.SIGTERM)
    assert (server.health(), server.health("liveness"), server.probe("/healthz")) == ("NOT_SERVING", "SERVING", 200)
    assert stamp_of(ask(client)).version == "v1"
    server.signal(signal.SIGINT)
    assert server.exit_status() == 0


def test_an_open_stream_finishes_and_ctrl_c_skips_the_delay(rig, backend, tmp_path):
    server, client = start(rig, "serve", drain_delay="1h", config=stamped(journal=tmp_path / "journal"))
    with open_stream(client, backend) as finish:
        server.signal(signal.SIGINT)
        wait_for(lambda: not is_listening(server.flags["grpc_port"]), "the port to close")
        assert server.probe("/healthz") == 200
        assert finish() == ["first v1", "last v1"]
    assert server.exit_status() == 0
    assert (tmp_path / "journal").read_text().splitlines() == ["start v1", "close v1"]
    assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}


def test_run_waits_for_a_stream_that_the_processor_does_not_see_and_for_a_slow_client(plain_rig, backend):
    backend.script = Script("x" * 200_000)
    server, client = plain_rig.run("plugins: [{type: model-alias, parameters: {aliases: {a: b}}}]")
    (envoy,) = server.children
    with SlowHttp2Client(server.flags["port"]) as slow, open_stream(client, backend) as finish:
        server.signal(signal.SIGTERM)
        wait_for(lambda: not is_listening(server.flags["port"]), "the port to close")
        assert server.metric("payload_processor_requests_in_flight") == 0
        assert finish() == ["first @", "last @"]
        with pytest.raises(subprocess.TimeoutExpired):  # longer than a stop lasts when nothing is open
            server.process.popen.wait(1)
        assert slow.finish() == b"x" * 200_000
    assert server.exit_status() == 0
    assert is_gone(envoy)
    assert not list(server.directory.glob("payload-processor-*"))


@pytest.mark.parametrize(("command", "grace"), [("serve", "100ms"), ("serve", "1h"), ("run", "100ms")])
def test_the_grace_period_or_a_second_ctrl_c_cuts_a_stream_visibly(rig, backend, command, grace):
    server, client = start(rig, command, grace_period=grace)
    with open_stream(client, backend) as finish:
        server.signal(signal.SIGINT)
        if grace == "1h":
            wait_for(lambda: not is_listening(server.flags["grpc_port"]), "the port to close")
            server.signal(signal.SIGINT)
        assert server.exit_status() == 0
        with pytest.raises(httpx.TransportError):
            finish()


def test_a_rolling_restart_under_load_loses_no_request(rig, transport):
    """Envoy is not even told which replica is ready.

    Now and then grpcio never answers a call that comes as it shuts down. The likely cause is that gRPC's core queues it
    after emptying that queue: see `RealRequestMatcher::MatchOrQueue` in grpc's src/core/server/server.cc.
    """
    old, new = rig.serve(), rig.launch()
    client = rig.envoy(old, add_replica(new.flags["grpc_port"]))
    with Load(client, allowed_timeouts=int(transport == "grpcio")) as load:
        load.until(lambda stamp: stamp.pid == new.process.popen.pid, "the new replica")
        old.signal(signal.SIGTERM)
        assert old.exit_status() == 0
        load.more(20)


def test_a_request_that_envoy_retries_arrives_whole(rig, backend):
    server = rig.serve()
    for mode in ("shipped", "full-duplex"):
        check_retries(rig, server, backend, mode)


def check_retries(rig, server, backend, mode):
    def edit(config):
        add_replica(free_port())(config)
        if MODES[mode]:
            modes = {"request_body_mode": FULL_DUPLEX, "response_body_mode": FULL_DUPLEX}
            ext_proc_filter(config)["processing_mode"].update(modes, response_trailer_mode="SEND")

    client = rig.envoy(server, edit)
    for size in (10, 60_000, 70_000, 3_000_000):
        body = json.dumps(chat(random.Random(size).randbytes(size // 2).hex())).encode()
        for _ in range(2):  # one of the two tries the absent replica first
            backend.requests.clear()
            status = client.post("/v1/chat/completions", content=body).status_code
            if status == 500 and mode == "full-duplex" and size > 2**16:  # more than Envoy keeps for a retry
                assert backend.requests == []
            else:
                assert (status, [request.raw for request in backend.requests]) == (200, [body])


def test_a_signal_ends_a_start_that_hangs(plain_rig):
    server = plain_rig.launch("plugins: [{type: 'tests.server.plugins:NeverStarts'}]")
    wait_for(lambda: server.probe("/healthz") == 200, "the metrics port")
    assert server.probe("/readyz") == 503
    server.signal(signal.SIGTERM)
    assert server.exit_status() == 0


def test_a_third_ctrl_c_ends_a_process_whose_loop_is_blocked(plain_rig):
    server = plain_rig.launch("plugins: [{type: 'tests.server.plugins:BlocksTheLoop'}]")
    wait_for(lambda: "blocking" in server.log, "the plugin to start")
    wait_for(lambda: server.signal(signal.SIGINT) or server.process.popen.poll() is not None, "the end")
    assert server.exit_status() == -signal.SIGINT


def test_nothing_outlives_a_killed_gateway(plain_rig):
    server, _ = plain_rig.run(workers=2)
    children = server.children
    assert len(children) == 3
    server.signal(signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, children)), "the workers and Envoy to end")


def test_run_fails_when_its_envoy_dies_and_does_not_wait_for_a_plugins_threads(plain_rig):
    server, _ = plain_rig.run("plugins: [{type: 'tests.server.plugins:LeavesThreads'}]")
    server.children[0].kill()
    assert server.exit_status() == 1
    assert "Envoy stopped" in server.log
    assert "that plugins left running" in server.log
