import pytest

from payload_processor.testing import BackendReply
from tests.capture.day import record_day
from tests.capture.support import KEY, Capturing
from tests.support.backend import Backend
from tests.support.gateway import Gateway


@pytest.fixture(scope="session")
def day(tmp_path_factory):
    backend = Backend()
    try:
        return record_day(tmp_path_factory.mktemp("day"), backend, Gateway)
    finally:
        backend.close()


@pytest.fixture
def saved(harness, tmp_path):
    def save(reply, *plugins, asked=None, **options):
        capture = {"type": "capture", "parameters": {"dir": str(tmp_path)}}
        capturing = Capturing(harness({"plugins": [capture, *plugins]}), tmp_path)
        reply = reply if isinstance(reply, BackendReply) else BackendReply(reply)
        result = capturing.send(1, asked, reply, headers={"authorization": f"Bearer {KEY}"}, **options)
        [found] = capturing.library().entries
        return result, found.load()

    return save
