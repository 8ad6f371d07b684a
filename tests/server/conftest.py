import pytest

from tests.server.rig import Rig, echo_stamp


@pytest.fixture
def rig(tmp_path_factory, transport, backend):
    """On each transport."""
    backend.script = echo_stamp
    with Rig(tmp_path_factory, transport, backend.url) as rig:
        yield rig


@pytest.fixture
def plain_rig(tmp_path_factory, backend):
    """On the command's default transport, for what does not depend on it."""
    backend.script = echo_stamp
    with Rig(tmp_path_factory, None, backend.url) as rig:
        yield rig
