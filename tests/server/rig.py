"""The processor as a process, Envoy with the config that we generate, and traffic through both."""

import json
import threading
from collections import Counter, namedtuple
from contextlib import ExitStack, contextmanager, suppress

import grpc
import httpx
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from payload_processor.server.envoy.bootstrap import Gateway, bootstrap
from payload_processor.server.settings import Settings
from tests.support import chat, free_port, wait_for
from tests.support.backend import Script
from tests.support.gateway import COMMAND, Process, start_envoy

Stamp = namedtuple("Stamp", "pid workers version")
RELOADS = "payload_processor_config_reloads_total"
REQUESTS = "payload_processor_requests_total"


def stamped(version="v1", *others, **parameters):
    parameters = {"version": version, **{name: str(value) for name, value in parameters.items()}}
    return json.dumps({"plugins": [{"type": "tests.server.plugins:Stamp", "parameters": parameters}, *others]})


def echo_stamp(received):
    return Script({"stamp": received.headers.get("x-stamp")})


def stamp_of(response):
    assert response.status_code == 200, (response.status_code, response.text)
    pid, workers, version = response.json()["stamp"].split()
    return Stamp(int(pid), int(workers), version)


def health_status(channel, name=""):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name), timeout=30)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Server:
    """`serve` or `run`. `flags` are named like the fields of Settings and Gateway; None leaves one out."""

    def __init__(self, directory, config=None, *, command="serve", env=None, **flags):
        self.directory = directory
        self.config_file = directory / "config.yaml"
        self.config_file.write_text(config or stamped())
        own = {"port": free_port()} if command == "run" else {"grpc_port": free_port(), "secure_serving": False}
        ports = {"grpc_health_port": free_port(), "metrics_port": free_port()}
        times = {"drain_delay": 0, "grace_period": 60}
        self.flags = {"config_file": self.config_file, "metrics_endpoint_auth": False, **own, **ports, **times, **flags}
        self.status_url = f"http://{self.flags.get('host', '127.0.0.1')}:{self.flags['metrics_port']}"
        self._command, self._env = command, env
        self.start()

    def start(self):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.flags.items() if value is not None]
        self.process = Process([*COMMAND, self._command, *flags], self.directory / "processor.log", self._env)
        self.signal = self.process.popen.send_signal

    def until_ready(self):
        wait_for(lambda: self.process.popen.poll() is not None or self.probe("/readyz") == 200, "readiness")
        assert self.process.popen.poll() is None, self.log
        return self

    def get(self, path):
        # With `verify`, each call would spend longer on loading authorities than on anything else.
        return httpx.get(self.status_url + path, timeout=30, verify=False, trust_env=False)

    def probe(self, path):
        with suppress(httpx.TransportError):
            return self.get(path).status_code
        return None

    def health(self, name=""):
        with grpc.insecure_channel(f"127.0.0.1:{self.flags['grpc_health_port']}") as channel:
            return health_status(channel, name)

    def metric(self, name, **labels):
        lines = "".join(line for line in self.get("/metrics").text.splitlines(keepends=True) if line.startswith(name))
        samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    @contextmanager
    def reloading(self, result="success"):
        """Waits at its end until a reload has had this result."""
        before = self.metric(RELOADS, result=result)
        yield
        wait_for(lambda: self.metric(RELOADS, result=result) > before, f"a reload's {result}")

    def envoy_config(self, upstream):
        chosen = ("grpc_port", "secure_serving", "unix_socket", "workers")
        settings = Settings(**{name: self.flags[name] for name in chosen if name in self.flags})
        return bootstrap(settings, Gateway(free_port(), upstream), [])

    @property
    def children(self):
        return psutil.Process(self.process.popen.pid).children(recursive=True)

    @property
    def log(self):
        return self.process.log

    def exit_status(self):
        return self.process.popen.wait(60)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for child in self.children:
                child.kill()
        self.process.popen.kill()
        self.process.popen.wait()


class Rig(ExitStack):
    """Starts things, and ends them all."""

    def __init__(self, tmp_path_factory, transport, upstream):
        super().__init__()
        self.new_directory = lambda: tmp_path_factory.mktemp("s")
        self._transport, self._upstream = transport, upstream

    def launch(self, config=None, **options):
        directory = self.new_directory()
        env = {"TMPDIR": str(directory), **options.pop("env", {})}
        server = Server(directory, config, env=env, **{"transport": self._transport, **options})
        self.callback(server.kill)
        return server

    def serve(self, config=None, **options):
        return self.launch(config, **options).until_ready()

    def run(self, config=None, **options):
        server = self.serve(config, command="run", **{"upstream": self._upstream, **options})
        return server, self._client(server.flags["port"], options.get("host", "127.0.0.1"))

    def envoy(self, server, edit=None):
        """A client of a new Envoy in front of the server."""
        config = server.envoy_config(self._upstream)
        if edit:
            edit(config)
        envoy = start_envoy(config, self.new_directory())
        self.callback(envoy.popen.wait)
        self.callback(envoy.popen.kill)
        port = config["static_resources"]["listeners"][0]["address"]["socket_address"]["port_value"]
        envoy.wait_for_port(port)
        return self._client(port)

    def _client(self, port, host="127.0.0.1"):
        client = httpx.Client(base_url=f"http://{host}:{port}", timeout=60, verify=False, trust_env=False)
        return self.enter_context(client)


def ask(client, **options):
    return client.post("/v1/chat/completions", json=chat(**options))


@contextmanager
def open_stream(client, backend):
    """A response that has begun. Calling what this gives lets it go on, and returns all of its text."""
    release, usual = threading.Event(), backend.script
    held = Script(headers={"content-type": "text/plain"}, chunks=["first @\n", release, "last @\n"])
    backend.script = lambda received: held if received.path == "/held" else usual(received)
    try:
        with client.stream("POST", "/held", json={}) as response:
            lines = response.iter_lines()
            first = next(lines)

            def finish():
                release.set()
                return [first, *lines]

            yield finish
    finally:
        release.set()


class Load:
    """Clients that send one request after another, for as long as the `with` lasts."""

    def __init__(self, client, clients=4, *, allowed_timeouts=0):
        self.stamps, self.failures = [], []
        self._allowed_timeouts = allowed_timeouts
        self._client = client
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._send) for _ in range(clients)]

    def _send(self):
        while not self._done.is_set():
            try:
                response = ask(self._client)
                if response.status_code == 504 and self._allowed_timeouts:
                    self._allowed_timeouts -= 1
                else:
                    self.stamps.append(stamp_of(response))
            except Exception as error:
                self.failures.append(repr(error))

    def until(self, condition, what):
        """Waits for one more reply whose stamp meets the condition."""
        start = len(self.stamps)
        wait_for(lambda: self.failures or any(map(condition, self.stamps[start:])), what)
        assert not self.failures, self.failures[:3]

    def more(self, count):
        wanted = len(self.stamps) + count
        wait_for(lambda: self.failures or len(self.stamps) >= wanted, f"{count} more replies")
        assert not self.failures, self.failures[:3]

    @property
    def shares(self):
        return {pid: count / len(self.stamps) for pid, count in Counter(s.pid for s in self.stamps).items()}

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()
        assert not self.failures, self.failures[:3]
