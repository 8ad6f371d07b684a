"""Who gets a busy worker's time, and who is refused. Time passes only when a request says that it has worked."""

import asyncio
from types import SimpleNamespace

import pytest

from payload_processor.observability.series import Histogram
from payload_processor.pipeline.capacity.admission import SLICE_SECONDS, Admission
from payload_processor.pipeline.capacity.overload import Overloaded
from payload_processor.server.transports.grpcio import SPARE_TURNS
from payload_processor.streaming import Limits

MB = 10**6


class Worker:
    def __init__(self, **limits):
        self.now = 0.0
        self.admission = Admission(Limits(**limits), Histogram([float("inf")]), lambda: self.now)
        self.finished, self.refused = {}, {}  # how long after its arrival, by name

    def ask(self, name, seconds, size=1000, steps=1, first=None):
        """A request whose hooks await `first`, and then take `seconds` with a pause after each step."""

        async def hooks():
            if first:
                await first
            for step in range(steps):
                if step:
                    await asyncio.sleep(0)
                self.now += seconds / steps

        async def request(arrived):
            try:
                await self.admission.run(hooks(), size, SimpleNamespace(deadline=0))
                self.finished[name] = self.now - arrived
            except Overloaded:
                self.refused[name] = self.now - arrived

        return asyncio.create_task(request(self.now))


async def test_a_burst_that_fits_is_served_in_order_and_leaves_turns_to_open_streams():
    worker, longest_turn = Worker(), 0
    burst = asyncio.gather(*(worker.ask(number, 0.002) for number in range(1500)))
    while not burst.done():
        before = worker.now
        await asyncio.sleep(0)
        longest_turn = max(longest_turn, worker.now - before)
    assert list(worker.finished) == list(range(1500))
    assert longest_turn <= 2 * (SLICE_SECONDS + 0.002)


@pytest.mark.parametrize("more_is_coming", [False, True])
async def test_turns_that_each_fit_a_slice_make_a_queue_only_if_a_transport_holds_more(more_is_coming):
    worker, waits = Worker(), []
    worker.admission = Admission(Limits(), SimpleNamespace(observe=waits.append), lambda: worker.now)
    for turn in range(20):
        if more_is_coming:
            worker.admission.note_intake()
        await asyncio.gather(*(worker.ask((turn, number), SLICE_SECONDS / 10) for number in range(7)))
    assert (len(worker.finished), bool(waits)) == (140, more_is_coming)


async def test_at_twice_the_capacity_the_excess_is_refused_at_once_and_the_rest_served():
    worker, requests = Worker(), []
    while worker.now < 20:
        requests += [worker.ask(n, 0.02) for n in range(len(requests), int(worker.now * 100) + 2)]
        await asyncio.sleep(0)
        worker.now += 0.001  # what a turn costs besides
    assert len(worker.finished) >= 0.9 * 20 / 0.02
    await asyncio.gather(*requests)
    assert max(worker.finished.values()) < 5
    assert len(worker.refused) > 700
    assert max(worker.refused.values()) < 0.1


@pytest.mark.parametrize("after_a_call", [False, True])
async def test_long_scans_finish_in_turn_and_those_that_could_not_are_refused_early(after_a_call):
    worker, call = Worker(), asyncio.get_running_loop().create_future()
    scans = [worker.ask(number, 0.15, MB, steps=50, first=call if after_a_call else None) for number in range(150)]
    await asyncio.sleep(0)
    call.set_result(None)
    await asyncio.gather(*scans)
    assert 24 <= len(worker.finished) <= 34
    assert min(worker.finished.values()) < 0.5
    assert max(worker.refused.values()) < 1


async def test_a_small_request_does_not_wait_for_large_ones():
    worker = Worker()
    await asyncio.gather(*(worker.ask(n, 1, 10 * MB, steps=300) for n in range(3)), worker.ask("small", 0.001))
    assert worker.finished["small"] < 0.05
    assert not worker.refused


async def test_new_requests_get_a_share_however_long_the_rest_of_a_turn_takes():
    worker = Worker()
    burst = asyncio.gather(*(worker.ask(number, 0.002) for number in range(300)))
    while not burst.done():
        await asyncio.sleep(0)
        worker.now += 0.1
    assert not worker.refused


async def test_one_slow_request_condemns_nobody():
    worker = Worker()
    await asyncio.gather(*(worker.ask(number, 1 if number == 2 else 0.006) for number in range(300)))
    assert not worker.refused


@pytest.mark.parametrize(("limits", "served"), [({}, 3), ({"max_queue_time": 3}, 2), ({"hook_timeout": 1}, 1)])
async def test_nobody_waits_past_the_limit_or_past_half_of_envoys_patience(limits, served):
    worker = Worker(**limits)
    await asyncio.gather(worker.ask("first", SLICE_SECONDS, MB), *(worker.ask(number, 1.9) for number in range(6)))
    assert list(worker.finished) == ["first", *range(served)]
    assert list(worker.refused) == list(range(served, 6))


async def test_requests_that_leave_the_queue_take_no_room_in_it():
    worker = Worker()
    leaving = [worker.ask(number, 0.01) for number in range(1000)]
    await asyncio.sleep(0)
    for request in leaving:
        request.cancel()
    await asyncio.gather(*(worker.ask(f"later {number}", 0.01) for number in range(300)))
    assert (len(worker.finished), worker.refused) == (301, {})


@pytest.mark.parametrize("catches", [Exception, BaseException])
async def test_a_hook_that_is_refused_midway_cleans_up_and_cannot_let_its_request_through(catches):
    worker, cleaned = Worker(), []

    async def fails_open(call):
        try:
            await call
            worker.now += 1
        except catches:
            return
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    calls = [asyncio.get_running_loop().create_future() for _ in range(20)]
    requests = [worker.ask(number, 0, first=fails_open(call)) for number, call in enumerate(calls)]
    await asyncio.sleep(0)
    for call in calls:
        call.set_result(None)
    await asyncio.gather(*requests)
    assert len(worker.finished) == worker.now < 8
    assert (len(cleaned), len(worker.refused)) == (20, 20 - worker.now)
    assert not any(request.cancelling() for request in requests)


async def test_hooks_stand_back_while_the_transport_is_taking_more_in():
    worker = Worker()
    burst = asyncio.gather(*(worker.ask(number, 0.01) for number in range(20)))
    for _ in range(200):
        worker.admission.note_intake()
        await asyncio.sleep(0)
    assert len(worker.finished) <= 3
    await burst
    assert len(worker.finished) == 20


@pytest.mark.parametrize(("spare_turns", "fills_up"), [(0, True), (SPARE_TURNS, False)])
async def test_a_transport_that_takes_one_event_a_turn_keeps_up_with_a_long_queue(spare_turns, fills_up):
    """As with grpcio, a request brings a dozen events, and about 270 fit in the socket."""
    worker, taken, most_waiting = Worker(), 0, 0
    worker.admission.spare_turns = spare_turns
    burst = asyncio.gather(*(worker.ask(number, 0.005) for number in range(200)))
    while not burst.done():
        await asyncio.sleep(0)
        waiting = 12 * len(worker.finished) - taken
        taken, most_waiting = taken + bool(waiting), max(most_waiting, waiting)
    assert (most_waiting > 270) == fills_up
