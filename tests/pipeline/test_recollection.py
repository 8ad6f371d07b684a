"""What is remembered between requests is bounded and counted."""

import tracemalloc
from sys import getsizeof

from payload_processor import dump_json
from payload_processor.pipeline.capacity.footprint import close_footprint
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.chain.runtime import Runtime
from tests.guards.support import EMAIL, config, deny, restoring
from tests.support import chat

MIB = 1024 * 1024


async def test_it_is_bounded_and_counted_keeps_what_is_used_and_gives_its_memory_back():
    budget = Runtime().memory
    memory = Recollection(budget)
    memory.put(b"used", "kept", MIB)
    for number in range(300):
        memory.put(b"%d" % number, number, MIB)
        assert memory.get(b"used") == "kept"
    counted = budget.overhead
    assert (memory.get(b"0"), memory.get(b"299")) == (None, 299)
    remembered = sum(memory.get(b"%d" % number) is not None for number in reversed(range(300)))
    assert 30 * MIB < remembered * MIB <= counted <= 65 * MIB
    memory.put(b"huge", "x", 20 * MIB)
    assert memory.get(b"huge") is None
    await memory.forget()
    memory.put(b"late", 1)
    assert (budget.overhead, memory.get(b"used"), memory.get(b"late")) == (0, None, None)


async def test_bulky_values_push_no_small_one_out_and_are_forgotten_too():
    budget = Runtime().memory
    memory = Recollection(budget)
    memory.put(b"small", 1)
    for number in range(300):
        memory.bulky.put(number, number, MIB)
    assert (memory.get(b"small"), memory.bulky.get(0), memory.bulky.get(299)) == (1, None, 299)
    assert 30 * MIB < budget.overhead <= 65 * MIB
    await memory.forget()
    assert (budget.overhead, memory.bulky.get(299)) == (0, None)


def test_a_value_that_is_replaced_counts_once():
    budget = Runtime().memory
    memory = Recollection(budget)
    for number in range(20):
        memory.put(b"key", number, MIB)
    assert memory.get(b"key") == 19
    assert MIB < budget.overhead < 2 * MIB


def test_small_entries_take_no_more_memory_than_is_counted():
    budget = Runtime().memory
    memory = Recollection(budget)
    tracemalloc.start()
    try:
        for number in range(11_000):  # just after its dict has grown
            memory.put(("guard", None, b"%064d" % number), ())
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert taken <= budget.overhead < 2 * taken


def test_it_makes_way_for_a_body_that_needs_nearly_all_the_memory(harness):
    gateway = harness(config(deny("blue bird")))
    budget, memory = gateway._runtime.memory, gateway._runtime.pipeline.recollection
    raw = dump_json(chat("Hello. " * 20_000))
    budget.ceiling = close_footprint(raw).in_hooks(len(raw)) + len(raw) + 1000
    memory.put(b"key", True)
    assert gateway.send(raw).upstream
    assert memory.get(b"key") is None


def test_a_masked_text_is_counted_with_the_utf8_copy_that_writing_it_leaves(harness, monkeypatch):
    kept, put = [], Recollection.put
    monkeypatch.setattr(Recollection, "put", lambda self, *entry: kept.append(entry) or put(self, *entry))
    assert harness(config(restoring())).send(chat("\u8a9e" * 20_000 + f" {EMAIL}")).upstream
    [(_, [finding], counted)] = [entry for entry in kept if type(entry[1]) is list]
    assert 5 * 20_000 < getsizeof(finding.masked) < counted
