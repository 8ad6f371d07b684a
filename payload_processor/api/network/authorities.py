"""The certificate authorities that are trusted: this machine's, and besides them those that OpenSSL's variables name.

OpenSSL itself takes SSL_CERT_FILE in place of the machine's, after which no public provider would be trusted.
"""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

# Where Debian, Red Hat, SUSE and Alpine keep theirs. An Envoy in another image is likelier to have these paths.
_USUAL_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_HASHED_NAME = "????????.[0-9]"  # the only files of a folder that OpenSSL reads


def machine_bundle() -> str | None:
    return next(filter(os.path.isfile, (*_USUAL_BUNDLES, ssl.get_default_verify_paths().openssl_cafile)), None)


def combined_authorities(*more_files: str) -> str | None:
    """As PEM, or None if the variables add nothing to `machine_bundle`. Raises ValueError for an unusable file."""
    bundle = machine_bundle()
    public = dict.fromkeys(_certificates(Path(bundle)) if bundle else ())
    private = dict.fromkeys(_named_by_variables())
    if private.keys() <= public.keys():
        return None
    private |= dict.fromkeys(one for file in more_files if file for one in _required(file, "trustedCaFile"))
    return "".join(private | public)


def client_context() -> ssl.SSLContext:
    return _context_with(combined_authorities())


@cache
def _context_with(pem: str | None) -> ssl.SSLContext:
    """Making one would stall the streams of each reload."""
    folder = ssl.get_default_verify_paths().openssl_capath
    context = ssl.create_default_context(cafile=None if pem else machine_bundle(), capath=folder, cadata=pem)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Envoy too takes an intermediate as an authority
    return context


def combined_authorities_file() -> str | None:
    """`combined_authorities` for an SDK that takes only a path. The file lasts as long as this process."""
    return _file_with(pem).name if (pem := combined_authorities()) else None


@cache
def _file_with(text: str) -> IO[str]:
    file = NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
    file.write(text)
    file.flush()
    return file


def authorities_in_named_file() -> list[str]:
    """Those of SSL_CERT_FILE. Raises ValueError if it is set and unusable."""
    file = os.environ.get("SSL_CERT_FILE")
    return _required(file, "SSL_CERT_FILE") if file else []


def _named_by_variables() -> Iterator[str]:
    yield from authorities_in_named_file()
    own = os.path.realpath(ssl.get_default_verify_paths().openssl_capath)  # `machine_bundle` stands for it
    for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        for path in sorted(Path(folder).glob(_HASHED_NAME)) if os.path.realpath(folder) != own else ():
            with suppress(OSError):  # a link that leads nowhere
                yield from _certificates(path)


def _required(file: str, setting: str) -> list[str]:
    try:
        found = _certificates(Path(file).expanduser())
    except OSError as error:
        raise ValueError(f"{setting}: cannot read {file}: {error.strerror}") from None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata="".join(found))
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{setting}: {file} must hold certificates as PEM") from None
    return found


def _certificates(path: Path) -> list[str]:
    """Each in one spelling, and without whatever else is in the file, such as a private key."""
    bodies = (b"\n".join(body.split()).decode() for body in _CERTIFICATE.findall(path.read_bytes()))
    return [f"{ssl.PEM_HEADER}\n{body}\n{ssl.PEM_FOOTER}\n" for body in bodies]
