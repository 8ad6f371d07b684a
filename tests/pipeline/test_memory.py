"""What parsed bodies are counted as, and that they are let go of."""

import gc
import gzip
import json
import tracemalloc

import pytest

from payload_processor.api.encoding.jsoncodec import load_checked, load_json
from payload_processor.pipeline.capacity.footprint import close_footprint, quick_footprint
from tests.extproc.test_session import ROUTE, TAG, Stream, processor

SIZE = 300_000
MIB = 2**20
SHAPES = {
    "text": b'"%b"' % (b"word " * (SIZE // 5)),
    "text with one emoji": b'"%b\xf0\x9f\x98\x80"' % (b"word " * (SIZE // 5)),
    "text with an escaped emoji": b'"%b\\uD83D\\uDE00"' % (b"word " * (SIZE // 5)),
    "UTF-16": ('["\\"",%s0]' % ("{}," * (SIZE // 6))).encode("utf-16"),
    "JSON in a string": json.dumps('{"a":["\\\\"],' * (SIZE // 18)).encode(),
    **{
        f"many of {item.decode()}": b"[%b]" % b",".join([item] * (SIZE // (len(item) + 1)))
        for item in (b"1234", b"0.5", b"{}", b"[[[]]]", b'"ab"', b'{"a":{}}', b'{"role":"user","content":"hi"}')
    },
}


class ReadsTheRequestLate:
    def __init__(self):
        self.seen = []

    def process_request(self, state, request):
        request.body["added"] = True

    def process_response_headers(self, state, response):
        self.seen.append(state.request.body)


def body_with(value):
    return b'{"model":"m","stream":true,"x":%b}' % value


def memory_of(make):
    gc.collect()
    tracemalloc.start()
    try:
        kept = make()  # noqa: F841
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


async def send(service, body, **headers):
    stream = Stream(service)
    await stream.request_headers(**headers)
    [reply] = await stream.body("request", body)
    return stream, reply.immediate_response


@pytest.mark.parametrize("shape", SHAPES)
def test_an_estimate_covers_what_parsing_takes_and_the_close_one_is_not_far_above(shape):
    raw = SHAPES[shape]
    taken = memory_of(lambda: load_json(raw))
    assert 0.9 * taken <= close_footprint(raw).parsed <= 2.7 * taken
    assert quick_footprint(raw).parsed >= 0.8 * taken


@pytest.mark.parametrize("oddity", [b'"\\ud83d"', b"%d" % 2**70, b"1e999"])
def test_a_value_that_orjson_cannot_hold_does_not_make_the_rest_swell(oddity):
    raw = b"[%b,[%b]]" % (oddity, b",".join([b"1234"] * 10_000))
    tracemalloc.start()
    try:
        assert load_checked(raw, 200)[1] == raw
        assert tracemalloc.get_traced_memory()[1] < 100 * len(raw)  # most of it reserved, and never touched
    finally:
        tracemalloc.stop()


async def test_a_form_is_refused_if_its_text_does_not_fit_but_an_upload_of_that_size_passes():
    service = processor(ROUTE)
    service.runtime.memory.add_overhead(service.runtime.memory.ceiling - MIB)
    for disposition, status in ((b'name="f"; filename="f"', 0), (b'name="prompt"', 503)):
        form = b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n--b--\r\n" % (disposition, SHAPES["text"])
        stream, refusal = await send(service, form, content_type="multipart/form-data; boundary=b")
        stream.session.close()
        assert refusal.status.code == status


async def test_what_a_failed_inflation_held_is_given_back():
    service = processor(
        TAG, "{name: s, type: set-headers, onError: skip, parameters: {request: {set: {a: b}}}}", max_request_bytes=MIB
    )
    body = gzip.compress(body_with(b'"%b"' % (b"a" * 2 * MIB)))
    _, refusal = await send(service, body, content_encoding="gzip")
    assert (refusal.status.code, service.runtime.memory.held) == (0, len(body))


async def test_a_request_that_has_left_keeps_only_its_bytes():
    service, body = processor(ROUTE, TAG), body_with(SHAPES["many of {}"])
    (await send(service, body_with(b"0")))[0].session.close()  # what is made on first use must not count
    tracemalloc.start()
    try:
        stream, _ = await send(service, body)
        request = stream.session._exchange.request
        assert (request.model, request.stream) == ("m", True)
        assert tracemalloc.get_traced_memory()[0] < 1.5 * len(body)
    finally:
        tracemalloc.stop()
    assert (service.runtime.memory.held, service.runtime.memory.overhead) == (len(body), 0)


@pytest.mark.parametrize("memory_is_short", [False, True])
async def test_a_response_hook_gets_the_request_parsed_again_with_its_edits(memory_is_short):
    service = processor("{type: 'tests.pipeline.test_memory:ReadsTheRequestLate'}", ROUTE)
    memory, body = service.runtime.memory, body_with(b"[%d,%b]" % (2**70, SHAPES["text with one emoji"]))
    stream, _ = await send(service, body)
    others = memory.ceiling * memory_is_short
    memory.add_overhead(others)
    request = stream.session._exchange.request
    assert request.body == {**json.loads(body), "added": True}
    assert (request.body is request.body, memory.overhead - others > 4 * SIZE) == (not memory_is_short,) * 2
    await stream.response_headers()
    stream.session.close()
    assert service.runtime.pipeline.plugins[0].instance.seen == [{**json.loads(body), "added": True}]
    assert (memory.held, memory.overhead) == (0, others)


async def test_a_body_is_refused_if_its_parsed_form_does_not_fit_now_and_that_is_counted_and_logged(caplog):
    service = processor(ROUTE)
    service.runtime.memory.add_overhead(service.runtime.memory.ceiling - 3 * MIB)
    for shape in ("text", "JSON in a string"):
        assert not (await send(service, body_with(SHAPES[shape])))[1].status.code
    for shape in ("text with one emoji", "many of {}", "many of 1234"):
        _, refusal = await send(service, body_with(SHAPES[shape]))
        assert (refusal.status.code, json.loads(refusal.body)["error"]["code"]) == (503, "gateway_overloaded")
        assert "retry-after" in {option.header.key for option in refusal.headers.set_headers}
    count = service.runtime.registry.registry.get_sample_value
    assert count("payload_processor_overload_refusals_total", {"reason": "memory"}) == 3
    assert [(record.levelname, record.reason) for record in caplog.records] == [("WARNING", "memory")]


async def test_a_body_that_could_never_be_parsed_within_the_limit_is_too_large():
    _, refusal = await send(processor(ROUTE, max_held_bytes=64 * MIB), body_with(b"[%b0]" % (b"{}," * 3 * MIB)))
    assert refusal.status.code == 413
    assert b"--max-held-bytes" in refusal.body
