"""What the variables of a company's network, and the names of AWS regions, mean."""

import json
from contextlib import closing
from pathlib import Path

import botocore.session
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from payload_plugins.common.redis_urls import RedisAddress
from payload_plugins.translate.providers.vertex.tokens import TokenSource
from payload_processor import Secret
from payload_processor.api.network.authorities import combined_authorities, machine_bundle
from payload_processor.api.network.proxies import Proxies
from payload_processor.cli import main
from payload_processor.config.document import ConfigError
from payload_processor.config.loader import load_pipeline, read_config
from payload_processor.pipeline.chain.runtime import Runtime
from tests.fallback.rig import server
from tests.network.stand_ins import tls_backend
from tests.support.backend import Script
from tests.translate.backends import translate

EXCEPTIONS = " .corp.test, *.Lab.test,one.test:8443 10.0.0.0/8,192.0.2.1,[2001:db8::1]:8443,2001:db8:1::/48,,"


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *((host, True) for host in ("localhost", "LOCALHOST.:1", "a.localhost", "127.9.9.9", "[::1]", "0.0.0.0")),
        *((host, True) for host in ("corp.test", "a.b.corp.test", "a.lab.test", "one.test:8443", "10.1.2.3:8")),
        *((host, True) for host in ("192.0.2.1", "[2001:db8::1]:8443", "[2001:db8:1::5]", "[::ffff:127.0.0.1]")),
        *((host, False) for host in ("notcorp.test", "corp.test.x.test", "one.test", "192.0.2.10", "[2001:db8::1]")),
    ],
)
def test_no_proxy_takes_domains_ports_and_ranges(monkeypatch, host, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", EXCEPTIONS)
    assert (Proxies().for_url(f"https://{host}/v1") is None) == is_direct
    assert Proxies().for_url(f"http://{host}/v1") is None
    monkeypatch.setenv("no_proxy", "*")
    assert Proxies().for_url(f"https://{host}/v1") is None


@pytest.mark.parametrize(
    ("variable", "value", "says"),
    [
        ("HTTPS_PROXY", "socks5://me:hunter2@proxy.test", "HTTPS_PROXY must look like"),
        ("HTTPS_PROXY", "http://me:hunter2@proxy.test:port", "HTTPS_PROXY must look like"),
        ("SSL_CERT_FILE", "missing.pem", "SSL_CERT_FILE: cannot read missing.pem"),
        ("SSL_CERT_FILE", __file__, "must hold certificates as PEM"),
    ],
)
def test_a_variable_that_cannot_be_used_is_named(monkeypatch, capsys, variable, value, says):
    monkeypatch.setenv(variable, value)
    assert main(["envoy-config", "--config-text", json.dumps(translate(server("a", url="https://models.test")))]) != 0
    printed = "".join(capsys.readouterr())
    assert says in printed
    assert "hunter2" not in printed


def test_an_unusable_authority_is_refused_at_load_and_not_at_the_first_call_that_needs_it(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(ConfigError, match=r"SSL_CERT_FILE: cannot read missing\.pem"):
        load_pipeline(read_config(text=json.dumps(translate(server("a", url="https://models.test")))), Runtime())
    assert not load_pipeline(read_config(), Runtime()).upstreams


def test_a_private_authority_joins_the_machines_however_its_file_was_saved(monkeypatch, tmp_path):
    (backend := tls_backend(tmp_path, "private")).close()
    monkeypatch.setenv("SSL_CERT_FILE", machine_bundle())
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    assert combined_authorities() is None
    monkeypatch.setenv("SSL_CERT_FILE", str(backend.certificate))
    plain = combined_authorities()
    assert plain.count("BEGIN CERTIFICATE") > 50
    assert "PRIVATE KEY" not in plain
    backend.certificate.write_bytes(
        "\ufeff# Ünser\n".encode() + backend.certificate.read_bytes().replace(b"\n", b"\r\n")
    )
    assert combined_authorities() == plain
    backend.certificate.rename(tmp_path / "0123abcd.0")
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    assert combined_authorities() == plain


def test_bedrock_is_where_botocore_has_it_in_every_partition(harness):
    partitions = botocore.session.Session().get_data("partitions")["partitions"]
    domains = {region: one["outputs"]["dnsSuffix"] for one in partitions for region in one["regions"]}
    regions = [region for region in domains if not region.endswith("-global")]
    servers = [server(region, "bedrock", url=None, options={"region": region}) for region in regions]
    urls = {one.name: one.url for one in harness(translate(*servers)).plugin("translate").upstreams}
    assert urls == {region: f"https://bedrock-runtime.{region}.{domains[region]}" for region in regions}


def test_redis_and_the_token_server_of_a_cloud_are_trusted_alike(monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    with closing(tls_backend(tmp_path, "private")) as tokens:
        monkeypatch.setenv("SSL_CERT_FILE", str(tokens.certificate))
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        tokens.script = Script({"access_token": "a-token", "expires_in": 3600})
        account = {"private_key": key.decode(), "client_email": "a@example.test", "token_uri": tokens.url}
        assert TokenSource(Secret(json.dumps(account)), offline=False).fetch().value.secret.value == "a-token"
    trusted = RedisAddress.parse("rediss://127.0.0.1").server().connection_pool.connection_kwargs["ssl_ca_certs"]
    assert Path(trusted).read_text() == combined_authorities()
