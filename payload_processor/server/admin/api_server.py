"""Just enough of a Kubernetes client to ask for reviews. A full one would double a worker's size."""

import base64
import http.client
import json
import os
import ssl
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from payload_processor.api.resources.secrets import Secret
from payload_processor.server.settings import SettingsError, address

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_SECONDS = 4
Json = dict[str, Any]


@dataclass(frozen=True)
class ApiServer:
    url: str
    tls: ssl.SSLContext
    token: Secret | None  # which follows its file, as the kubelet rotates it

    def review(self, group: str, kind: str, spec: Json) -> Json:
        """Creates a review, and gives its status."""
        url, resource = urlsplit(self.url), f"{kind.lower()}s"
        headers = {"content-type": "application/json", "accept": "application/json"}
        if self.token:
            headers["authorization"] = f"Bearer {self.token.value}"
        body = json.dumps({"apiVersion": f"{group}/v1", "kind": kind, "spec": spec})
        with closing(http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT_SECONDS, context=self.tls)) as connection:
            connection.request("POST", f"{url.path.rstrip('/')}/apis/{group}/v1/{resource}", body, headers)
            response = connection.getresponse()
            if response.status not in (200, 201):
                hint = f"; the processor needs RBAC to create {resource}.{group}" if response.status == 403 else ""
                raise ConnectionError(f"the API server answered {response.status} to a {kind}{hint}")
            return dict(json.load(response).get("status") or {})


def find_api_server(service_account: Path = SERVICE_ACCOUNT) -> ApiServer:
    """The one in $KUBECONFIG, or else the pod's own."""
    kubeconfig = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0]
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    try:
        if kubeconfig:
            return _from_kubeconfig(Path(kubeconfig))
        if host:
            token = Secret(file=service_account / "token")
            trust = ssl.create_default_context(cafile=service_account / "ca.crt")
            return ApiServer(f"https://{address(host, int(port))}", trust, token)
        problem = "this is no pod, and KUBECONFIG is not set"
    except (OSError, ValueError) as error:
        problem = str(error)
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):  # whose messages can quote a credential
        problem = f"{kubeconfig} is not a kubeconfig with a current context"
    raise SettingsError(f"--metrics-endpoint-auth needs Kubernetes credentials, or to be set to false: {problem}")


def _from_kubeconfig(file: Path) -> ApiServer:
    config = yaml.safe_load(file.read_bytes())

    def named(kind: str, name: str) -> Json:
        return dict({entry["name"]: entry[kind] for entry in config[f"{kind}s"]}[name])

    def pem(section: Json, key: str) -> bytes:
        if data := section.get(f"{key}-data"):
            return base64.b64decode(data)
        return Path(file.parent, section[key]).read_bytes() if section.get(key) else b""

    context = named("context", config["current-context"])
    cluster, user = named("cluster", context["cluster"]), named("user", context["user"])
    if not cluster["server"].startswith("https://"):
        raise ValueError(f"the server in {file} is not an https URL")
    tls = ssl.create_default_context(cadata=pem(cluster, "certificate-authority").decode() or None)
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate := pem(user, "client-certificate"):
        with tempfile.NamedTemporaryFile() as pair:  # the ssl module loads keys only from files
            pair.write(certificate + b"\n" + pem(user, "client-key"))
            pair.flush()
            tls.load_cert_chain(pair.name, password="")
    token = Secret(user["token"]) if user.get("token") else None
    if user.get("tokenFile"):
        token = Secret(file=file.parent / user["tokenFile"])
    if not (token or certificate):
        raise ValueError(f"the user in {file} has no token, tokenFile or client certificate")
    return ApiServer(cluster["server"], tls, token)
