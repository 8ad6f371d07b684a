"""A hook that never returns."""

import asyncio
import sys

import pytest

from payload_processor.api.encoding import jsoncodec
from payload_processor.server.workers import watchdog
from payload_processor.server.workers.watchdog import LOOKS_TO_REPORT, Stall, Watchdog
from tests.support import chat


def look_from_here(stall, seconds):
    for _ in range(LOOKS_TO_REPORT):
        stall.look(sys._getframe(), seconds)


class Slow:
    """Has `during` called in its hook, which is where a watchdog would find the loop."""

    during = None

    def process_request(self, state, request):
        Slow.during(request)


class SlowAfterAwaiting:
    async def process_request(self, state, request):
        await asyncio.sleep(0)
        Slow.during(request)


class SlowToFinish:
    def on_finish(self, state, outcome):
        Slow.during(state.request)


@pytest.fixture
def in_a_hook(harness, monkeypatch):
    def call(during, plugin="Slow"):
        monkeypatch.setattr(Slow, "during", during)
        config = {"plugins": [{"type": f"{__name__}:{plugin}", "name": "culprit"}]}
        harness(config).send(chat())

    return call


@pytest.mark.parametrize(
    ("plugin", "hook"),
    [("Slow", "process_request"), ("SlowAfterAwaiting", "process_request"), ("SlowToFinish", "on_finish")],
)
def test_a_stall_is_reported_once_with_the_plugin_and_its_stack(in_a_hook, caplog, plugin, hook):
    stall = Stall(patience=8, give_up=None)
    in_a_hook(lambda _: [look_from_here(stall, seconds) for seconds in (2, 100)], plugin)
    (record,) = caplog.records
    assert (record.levelname, record.plugin, record.hook) == ("ERROR", "culprit", hook)
    assert record.stack[-1].endswith("in look_from_here")
    assert any(place.startswith(__file__) and place.endswith(f"in {hook}") for place in record.stack)


@pytest.mark.parametrize(("seconds", "gives_up"), [(7.9, False), (8, True)])
def test_a_worker_is_given_up_only_past_the_hook_timeout(in_a_hook, seconds, gives_up):
    given_up = []
    in_a_hook(lambda _: look_from_here(Stall(8, lambda: given_up.append(True)), seconds))
    assert bool(given_up) == gives_up


def test_a_stall_outside_any_hook_is_reported_and_ends_no_worker(caplog):
    look_from_here(Stall(8, pytest.fail), 100)
    assert caplog.messages == ["the event loop is blocked"]


def test_a_long_parse_ends_no_worker(in_a_hook, monkeypatch, caplog):
    given_up, parse = [], jsoncodec.orjson.loads
    stall = Stall(8, lambda: given_up.append(True))

    def slow_parse(data):
        for _ in range(LOOKS_TO_REPORT):
            stall.look(sys._getframe(1), 100)
        return parse(data)

    def read_the_body(request):
        with monkeypatch.context() as patch:
            patch.setattr(jsoncodec.orjson, "loads", slow_parse)
            request.texts()

    in_a_hook(read_the_body)
    assert (caplog.messages, given_up) == (["a plugin is blocking the event loop"], [])


async def test_lag_is_how_late_a_beat_comes(monkeypatch):
    class Clock:
        readings = iter([100, 100.3 + watchdog.BEAT_SECONDS])

        def monotonic(self):
            return next(self.readings, 0)

    class Lag:
        first = asyncio.get_running_loop().create_future()
        observe = first.set_result

    monkeypatch.setattr(watchdog, "time", Clock())
    dog = Watchdog(Lag, 8, None)
    dog.start()
    try:
        assert await Lag.first == pytest.approx(0.3)
    finally:
        dog.stop()
