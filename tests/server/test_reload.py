import json
import os
import signal

from tests.server.rig import RELOADS, Load, ask, echo_stamp, open_stream, stamp_of, stamped
from tests.support import chat, wait_for
from tests.support.backend import Backend

LAST_RELOAD = "payload_processor_config_last_reload_successful"


def mount(directory, version, text):
    """Updates a volume as the kubelet does: `..data` is a link, swapped in one step."""
    (directory / version).mkdir()
    (directory / version / "config.yaml").write_text(text)
    (directory / "..data_tmp").symlink_to(version)
    os.replace(directory / "..data_tmp", directory / "..data")


def test_reloads_under_load_lose_no_request(rig, tmp_path):
    mount(tmp_path, "..0", stamped("v0"))
    (tmp_path / "config.yaml").symlink_to("..data/config.yaml")
    server = rig.serve(config_file=tmp_path / "config.yaml")
    with Load(rig.envoy(server)) as load:
        mount(tmp_path, "..1", stamped("swapped"))
        load.until(lambda stamp: stamp.version == "swapped", "the ConfigMap's update")
        for number in range(5):
            (tmp_path / "config.yaml").write_text(stamped(f"v{number}"))
            server.signal(signal.SIGHUP)
            load.until(lambda stamp, wanted=f"v{number}": stamp.version == wanted, "SIGHUP")
    assert (server.metric(RELOADS, result="success"), server.metric(RELOADS, result="failure")) == (6, 0)
    assert server.metric("ipp_success_total") == len(load.stamps)


def test_the_old_chain_serves_until_the_new_is_ready_and_closes_after_its_last_request(plain_rig, backend, tmp_path):
    journal, gate = tmp_path / "journal", tmp_path / "gate"
    server, client = plain_rig.run(stamped("v1", journal=journal))
    with open_stream(client, backend) as finish:
        with server.reloading():
            server.config_file.write_text(stamped("v2", journal=journal, gate=gate))
            wait_for(lambda: "start v2" in journal.read_text(), "the new config to start")
            assert (stamp_of(ask(client)).version, server.probe("/readyz")) == ("v1", 200)
            gate.touch()
        assert stamp_of(ask(client)).version == "v2"
        assert "close" not in journal.read_text()
        assert finish() == ["first v1", "last v1"]
    wait_for(lambda: journal.read_text().splitlines() == ["start v1", "start v2", "close v1"], "the old one to close")
    gate.unlink()
    assert (server.probe("/readyz"), server.health(), server.health("liveness")) == (503, "NOT_SERVING", "SERVING")


def test_a_bad_config_is_refused_and_the_old_one_stays(plain_rig, tmp_path):
    server, client = plain_rig.run()
    file = server.config_file
    mistakes = {
        "config.yaml:1: plugins[0].type: ": "plugins: [{type: x}]",
        "config.yaml: is empty": "# nothing yet\n",
        "failed to start: RuntimeError: poisoned": stamped("v2", poison=tmp_path),
        "config.yaml: cannot be read: No such file": None,
    }
    for reason, text in mistakes.items():
        with server.reloading("failure"):
            file.write_text(text) if text else file.unlink()
            server.signal(signal.SIGHUP)
        line = json.loads(server.log.splitlines()[-1])
        assert line["level"] == "error"
        assert line["message"].startswith("the new config is refused, and the old one stays: ")
        assert reason in line["message"]
        assert (stamp_of(ask(client)).version, server.metric(LAST_RELOAD), server.probe("/readyz")) == ("v1", 0, 200)
    with server.reloading():
        file.write_text(stamped("v3"))
    assert (stamp_of(ask(client)).version, server.metric(LAST_RELOAD)) == ("v3", 1)


def test_under_run_a_new_backend_takes_effect_and_a_moved_one_is_refused(plain_rig, backend):
    other = Backend()
    plain_rig.callback(other.close)
    other.script = echo_stamp

    def routing(version, name, url):
        entry = {"name": name, "provider": "openai", "url": url, "models": ["*"], "apiKey": f"key-of-{name}"}
        return stamped(version, {"type": "translate", "parameters": {"backends": [entry]}})

    server, client = plain_rig.run(routing("v1", "a", backend.url))
    with Load(client) as load:
        server.config_file.write_text(routing("v2", "b", other.url.replace("127.0.0.1", "localhost")))
        server.signal(signal.SIGHUP)
        load.until(lambda stamp: stamp.version == "v2", "the new backend")
        with server.reloading("failure"):
            server.config_file.write_text(routing("v3", "b", backend.url))
            server.signal(signal.SIGHUP)
        load.more(10)
    assert 'the backend \\"b\\" has moved to another address' in server.log
    assert {request.headers["authorization"] for request in backend.requests} == {"Bearer key-of-a"}
    assert {request.headers["authorization"] for request in other.requests} == {"Bearer key-of-b"}

    with server.reloading():
        server.config_file.write_text(stamped("v4"))
        server.signal(signal.SIGHUP)
    wait_for(lambda: client.get("/", headers={"x-gateway-backend": "b"}).status_code == 502, "its route to go")
    backend.requests.clear()
    reply = client.post("/v1/chat/completions", json=chat(), headers={"x-gateway-backend": "unknown"})
    assert (reply.status_code, reply.headers["content-type"]) == (502, "application/json")
    assert reply.json()["error"]["code"] == "no_route"
    assert backend.requests == []  # not even as --upstream
