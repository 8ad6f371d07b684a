import shutil
import signal
import ssl

import grpc
import pytest
from cryptography import x509

from payload_processor.server.settings import Settings, SettingsError
from payload_processor.server.transports.tls import load_tls
from tests.cluster.control_plane import write_certificate
from tests.server.rig import ask, health_status, stamp_of, stamped


def offered_certificate(server):
    return ssl.get_server_certificate(("127.0.0.1", server.flags["grpc_port"]))


def secure_health(server, authority, certificate=None, key=None):
    credentials = grpc.ssl_channel_credentials(*(file and file.read_bytes() for file in (authority, key, certificate)))
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(f"127.0.0.1:{server.flags['grpc_port']}", credentials, options) as channel:
        return health_status(channel)


def test_tls_is_on_by_default_with_a_self_signed_certificate(rig):
    server = rig.serve(secure_serving=None)
    certificate = x509.load_pem_x509_certificate(offered_certificate(server).encode())
    certificate.verify_directly_issued_by(certificate)
    with grpc.insecure_channel(f"127.0.0.1:{server.flags['grpc_port']}") as plain, pytest.raises(grpc.RpcError):
        health_status(plain)
    assert server.health() == "SERVING"
    server.flags["secure_serving"] = True
    assert stamp_of(ask(rig.envoy(server))).version == "v1"


def test_certificate_files_are_used_and_reloaded_whatever_the_config(rig, transport, tmp_path):
    (certificate, key), (next_certificate, next_key) = (write_certificate(tmp_path, name) for name in ("old", "new"))
    workers = 2 if transport == "direct" else 1  # the supervisor's part is the same on both
    server = rig.serve(secure_serving=True, tls_cert_file=certificate, tls_key_file=key, workers=workers)
    old = certificate.read_text()
    assert secure_health(server, certificate) == "SERVING"

    with server.reloading("failure"):
        server.config_file.write_text("plugins: [")
        shutil.copy(next_certificate, certificate)
        server.signal(signal.SIGHUP)
    assert offered_certificate(server) == old

    with server.reloading():
        shutil.copy(next_key, key)
    assert {offered_certificate(server) for _ in range(8)} == {next_certificate.read_text()}
    assert server.metric("payload_processor_config_last_reload_successful") == 0
    with server.reloading():
        server.config_file.write_text(stamped())
        server.signal(signal.SIGHUP)
    assert server.metric("payload_processor_config_last_reload_successful") == 1


def test_client_certificates_are_required_and_their_authorities_reloaded(rig, tmp_path):
    own, envoy, stranger = (write_certificate(tmp_path, name) for name in ("own", "envoy", "stranger"))
    authorities = shutil.copy(envoy[0], tmp_path / "authorities.crt")
    server = rig.serve(secure_serving=True, tls_cert_file=own[0], tls_key_file=own[1], tls_client_ca_file=authorities)

    def admitted(*identity):
        try:
            return secure_health(server, own[0], *identity) == "SERVING"
        except grpc.RpcError:
            return False

    assert [admitted(*envoy), admitted(*stranger), admitted()] == [True, False, False]
    with server.reloading():
        shutil.copy(stranger[0], authorities)
        server.signal(signal.SIGHUP)
    assert [admitted(*envoy), admitted(*stranger), admitted()] == [False, True, False]


@pytest.mark.parametrize(
    ("certificate", "key", "authorities", "complaint"),
    [
        ("absent", "a.key", None, "--tls-cert-file: cannot read .*absent: No such file"),
        ("a.crt", "absent", None, "--tls-key-file: cannot read .*absent: No such file"),
        ("a.crt", "b.key", None, "are not a PEM certificate and its key"),
        ("a.key", "a.crt", None, "are not a PEM certificate and its key"),
        ("a.crt", "a.key", "b.key", "--tls-client-ca-file: .* holds no PEM certificate"),
    ],
)
def test_unusable_files_are_named(tmp_path, certificate, key, authorities, complaint):
    for name in "ab":
        write_certificate(tmp_path, name)
    files = {"tls_cert_file": certificate, "tls_key_file": key, "tls_client_ca_file": authorities}
    with pytest.raises(SettingsError, match=complaint):
        load_tls(Settings(**{flag: tmp_path / name for flag, name in files.items() if name}))
