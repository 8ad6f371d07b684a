import logging
import os

import pytest
from hypothesis import HealthCheck, settings

from payload_processor.testing import Harness
from tests.support.backend import Backend
from tests.support.gateway import Gateway
from tests.support.redis import RedisServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The default config and metrics authentication would otherwise find a developer's real cluster.
for variable in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "NAMESPACE"):
    os.environ.pop(variable, None)
for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:  # it would change Envoy's config
    del os.environ[variable]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many processes compiles the package anew
TRANSPORTS = os.environ.get("PAYLOAD_PROCESSOR_TEST_TRANSPORTS", "grpcio,direct").split(",")
# The other tests are of plugins, which never see the transport.
ON_EACH_TRANSPORT = ("e2e/", "server/", "llmd/", "fallback/test_through_envoy.py", "translate/test_gateway.py")


@pytest.fixture(scope="session", autouse=True)
def scratch_state_home(tmp_path_factory):
    """Gateways would otherwise keep their secret and ledger in the developer's home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def restored_logging():
    """A command that a test runs in this process sets up logging, which must not reach later tests."""
    loggers = [logging.getLogger(name) for name in ("", "payload_processor", "payload_plugins")]
    before = [(logger.level, logger.handlers[:]) for logger in loggers]
    yield
    for logger, (level, handlers) in zip(loggers, before, strict=True):
        logger.setLevel(level)
        logger.handlers[:] = handlers
    logging.captureWarnings(False)
    logging.disable(logging.NOTSET)


@pytest.fixture
def harness():
    """Makes offline harnesses, and closes them after the test."""
    made = []

    def make(config, **options):
        made.append(Harness(config, **options))
        return made[-1]

    yield make
    for one in made:
        one.close()


def pytest_generate_tests(metafunc):
    is_of_transports = metafunc.definition.nodeid.removeprefix("tests/").startswith(ON_EACH_TRANSPORT)
    names_its_own = any(mark.args[0] == "transport" for mark in metafunc.definition.iter_markers("parametrize"))
    if is_of_transports and "transport" in metafunc.fixturenames and not names_its_own:
        metafunc.parametrize("transport", TRANSPORTS, indirect=True, scope="module")


@pytest.fixture(scope="module")
def transport(request):
    return getattr(request, "param", TRANSPORTS[-1])


@pytest.fixture(scope="module")
def module_backend():
    backend = Backend()
    yield backend
    backend.close()


@pytest.fixture
def backend(module_backend):
    """The module's stand-in backend, with nothing recorded yet."""
    module_backend.reset()
    return module_backend


def _gateways(transport, backend, tmp_path_factory):
    started = []

    def start(config, **options):
        options = {"transport": transport, "upstream": backend.url, **options}
        started.append(Gateway(tmp_path_factory.mktemp("gateway"), config, **options))
        return started[-1]

    yield start
    for gateway in started:
        gateway.stop()


@pytest.fixture
def start_gateway(transport, module_backend, tmp_path_factory):
    """Starts gateways in front of `backend` that last for one test."""
    yield from _gateways(transport, module_backend, tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_gateway(transport, module_backend, tmp_path_factory):
    """The same for a module-scoped fixture. A gateway takes about a second to start, so prefer this."""
    yield from _gateways(transport, module_backend, tmp_path_factory)


@pytest.fixture
def start_redis(tmp_path):
    started = []

    def start(*options, kind=RedisServer):
        started.append(kind(tmp_path, *options))
        return started[-1]

    yield start
    for server in started:
        server.stop()
