"""The doctor reads Envoy's config in every form that people have it in, and passes those that we generate."""

import io
import json
import re

import httpx
import pytest
import yaml

from payload_processor.api.contracts.translation import Upstream
from payload_processor.cli import main
from payload_processor.server.envoy.bootstrap import Gateway
from payload_processor.server.envoy.clusters import socket_address
from payload_processor.server.envoy.control import EnvoyControl
from tests.doctor.envoy import BACKENDS, GROUPS, KEYS, RBAC, ROUTING, SETTINGS, Envoy
from tests.support import free_port
from tests.support.backend import Script
from tests.support.gateway import PLAIN_HTTP, start_envoy

SECRET = "sk-hunter2"
LOCAL = {"plugins": [{"type": "translate", "parameters": {"backends": BACKENDS[1:]}}]}
OPTIONS = {
    "routes": [{"model": "qwen", "url": "http://qwen:8000"}],
    "httpFilters": [RBAC],
    "healthPort": 8081,
    "tls": {"certFile": "tls.crt", "keyFile": "tls.key"},
}


@pytest.mark.parametrize("config", [ROUTING, KEYS, GROUPS])
@pytest.mark.parametrize(
    ("flags", "own_flags"),
    [
        ([], []),
        (["--workers=3", "--secure-serving=false"], ["--upstream=https://models.test/team"]),
        (["--workers=2", "--unix-socket=/run/s", "--hook-timeout=1m", "--max-request-bytes=1Gi"], ["--envoy-options"]),
    ],
)
def test_what_envoy_config_writes_passes(doctor, tmp_path, config, flags, own_flags):
    if own_flags == ["--envoy-options"]:
        (tmp_path / "options.json").write_text(json.dumps(OPTIONS))
        own_flags = [*own_flags, str(tmp_path / "options.json")]
    output = tmp_path / "written.yaml"
    assert main(["envoy-config", f"--config-text={json.dumps(config)}", f"--output={output}", *flags, *own_flags]) == 0
    assert doctor(config, output, *flags, "--envoy-version=1.40").text == "No faults and no warnings.\n"


def test_the_files_that_runs_bootstrap_names_are_followed(doctor, tmp_path):
    backends = [Upstream(backend["name"], backend["url"]) for backend in BACKENDS]
    assert not doctor(GROUPS, EnvoyControl(SETTINGS, Gateway(), tmp_path).first_config(backends)).faults
    assert doctor(GROUPS, EnvoyControl(SETTINGS, Gateway(), tmp_path).first_config(backends[1:])).faults == {"routes"}


def camel_case(value):
    return re.sub(r'"[a-z0-9_]+":', lambda key: re.sub("_(.)", lambda x: x[1].upper(), key[0]), json.dumps(value))


@pytest.mark.parametrize(
    "save",
    [
        lambda config: camel_case(config).encode(),
        lambda config: json.dumps(config, indent="\t").encode("utf-16"),
        lambda config: yaml.safe_dump(config).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda config: json.dumps({"namespace": {"pod": config}}).encode(),
    ],
)
def test_every_way_of_saving_gives_the_same_findings(doctor, tmp_path, monkeypatch, save):
    envoy = Envoy(KEYS)
    envoy.filter["failure_mode_allow"] = True
    expected = doctor(KEYS, envoy.config)
    assert expected.faults == {"failure_mode_allow"}
    (tmp_path / "saved").write_bytes(save(envoy.config))
    assert doctor(KEYS, tmp_path / "saved") == expected
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(save(envoy.config))))
    assert doctor(KEYS, "-") == expected


def test_a_filter_may_be_wrapped_in_a_typed_struct(doctor):
    envoy = Envoy(KEYS)
    kind = envoy.filter.pop("@type")
    wrapper = {"@type": "type.googleapis.com/udpa.type.v1.TypedStruct", "type_url": kind}
    envoy.filters[-2].update(name="mine", typed_config=wrapper | {"value": envoy.filter | {"message_timeout": "1s"}})
    assert doctor(KEYS, envoy.config).faults == {"message_timeout"}


def test_a_real_envoy_is_read_from_its_admin_url_and_no_secret_is_shown(doctor, tmp_path):
    admin, envoy = free_port(), Envoy(LOCAL, Gateway(free_port(), "http://127.0.0.1:8000"))
    envoy.config["admin"] = {"address": socket_address("127.0.0.1", admin)}
    match = {"prefix": f"/{SECRET}", "headers": [{"name": "x-key", "string_match": {"exact": SECRET}}]}
    added = [{"header": {"key": "authorization", "value": SECRET}}]
    envoy.routes.insert(0, {"match": match, "route": envoy.routes[-1]["route"], "request_headers_to_add": added})
    envoy.filter["grpc_service"]["initial_metadata"] = [{"key": "authorization", "value": SECRET}]
    process = start_envoy(envoy.config, tmp_path)
    try:
        process.wait_for_port(admin)
        dump = httpx.get(f"http://127.0.0.1:{admin}/config_dump", **PLAIN_HTTP).json()
        verdicts = [doctor(LOCAL, f"http://127.0.0.1:{admin}{path}") for path in ("", "/", "/config_dump")]
    finally:
        process.stop()
    expected = doctor(LOCAL, dump)
    assert verdicts == [expected] * 3
    assert (expected.faults, expected.settings("warning")) == ({"routes"}, set())  # so the version was found
    assert 'listener "gateway", virtual host "gateway", route 1\n' in expected.text
    assert SECRET in json.dumps(dump) and SECRET not in expected.text

    dump["configs"][0]["bootstrap"]["node"]["user_agent_build_version"]["version"]["minor_number"] = 36
    assert "It is 1.36" in doctor(LOCAL, dump).text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither an Envoy bootstrap"),
        (b"plugins: []", "neither an Envoy bootstrap"),
        (b"[1]", "neither an Envoy bootstrap"),
        (b"\x1f\x8b\x08\xff", "is not text"),
        (f'{{"configs": [{{"key": "{SECRET}'.encode(), "invalid YAML"),
        (f"static_resources: {{listeners: {SECRET}}}".encode(), "listeners must be a list"),
        (json.dumps(Envoy(KEYS).config).replace('"10s"', f'"{SECRET}"').encode(), "message_timeout must be a duration"),
        (json.dumps(Envoy(KEYS).config).replace("BUFFERED", SECRET).encode(), "request_body_mode must be one of"),
        (None, "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_is_refused_with_its_cause(doctor, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "source").write_bytes(content)
    verdict = doctor(KEYS, tmp_path / "source")
    assert verdict.status == 2
    assert cause in verdict.text and SECRET not in verdict.text


def test_a_url_that_is_no_admin_interface_is_refused_and_no_redirect_is_followed(doctor, backend):
    backend.script = Script(status=302, headers={"location": f"{backend.url}/elsewhere"})
    closed = f"http://127.0.0.1:{free_port()}"
    for url, cause in ((backend.url, "answered 302"), (closed, "cannot reach"), ("http://", "cannot read")):
        verdict = doctor(KEYS, url.replace("//", f"//admin:{SECRET}@"))
        assert verdict.status == 2
        assert cause in verdict.text and SECRET not in verdict.text
    assert [request.path for request in backend.requests] == ["/config_dump?include_eds"]
