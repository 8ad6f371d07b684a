"""The state machine, message by message, without sockets."""

import asyncio
import gc
import logging
import weakref
from pathlib import Path

import pytest

from payload_processor.config.document import read_text
from payload_processor.config.loader import load_pipeline
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc.modes import Modes
from payload_processor.extproc.session import Processor
from payload_processor.extproc.wire import awaited
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.streaming import Limits
from payload_processor.testing import BackendReply
from tests.support.messages import headers_message

FD = pb.FULL_DUPLEX_STREAMED
ROUTE = "{type: body-field-to-header, parameters: {fieldName: model, headerName: x-model}}"
COUNT = '{name: count, type: "tests.support.plugins:CountOutcomes"}'
EVENTS = '{type: "tests.support.plugins:UpperEvents"}'
COMMANDS = '{type: "tests.support.plugins:Commands"}'
TAG = "{type: set-headers, parameters: {response: {set: {x-tag: tagged}}}}"
BODY = b'{"model":"m"}'
SSE = {":status": "200", "content-type": "text/event-stream"}


def processor(*plugins, **limits):
    runtime = Runtime(Limits(**limits))
    runtime.pipeline = load_pipeline(read_text(f"plugins: [{', '.join(plugins)}]", "config", Path()), runtime)
    return Processor(runtime)


def outcomes(processor):
    [count] = [plugin.instance for plugin in processor.runtime.pipeline.plugins if plugin.name == "count"]
    return [outcome.kind for outcome in count.outcomes]


class Stream:
    def __init__(self, processor, modes=(pb.BUFFERED, pb.NONE)):
        self.session, self.modes = processor.open(), modes

    async def send(self, message):
        replies = await awaited(self.session.handle(message.SerializeToString()))
        return [pb.ProcessingResponse.FromString(reply) for reply in replies]

    def request_headers(self, end=False, **extra):
        headers = {":method": "POST", ":path": "/v1/chat/completions"} | {
            k.replace("_", "-"): v for k, v in extra.items()
        }
        return self.send(headers_message("request_headers", headers, end, self.modes))

    def response_headers(self, headers=SSE, end=False):
        return self.send(headers_message("response_headers", headers, end))

    def body(self, side, data, end=True):
        return self.send(pb.ProcessingRequest(**{f"{side}_body": pb.HttpBody(body=data, end_of_stream=end)}))

    def trailers(self, side):
        return self.send(pb.ProcessingRequest(**{f"{side}_trailers": pb.HttpTrailers()}))

    async def request(self):
        return await self.request_headers(content_length=str(len(BODY))) + await self.body("request", BODY)


def kinds(replies):
    return [reply.WhichOneof("response") for reply in replies]


def streamed(replies):
    """The body bytes of full-duplex replies, and each one's end-of-stream flag."""
    bodies = [
        getattr(reply, kind) for reply, kind in zip(replies, kinds(replies), strict=True) if kind.endswith("body")
    ]
    pieces = [body.response.body_mutation.streamed_response for body in bodies]
    return b"".join(piece.body for piece in pieces), [piece.end_of_stream for piece in pieces]


async def test_the_shipped_mode_costs_two_round_trips_and_then_closes():
    stream = Stream(processor(ROUTE))
    first, second = await stream.request()
    assert not first.HasField("mode_override")
    common = second.request_body.response
    assert [(o.header.key, o.header.raw_value) for o in common.header_mutation.set_headers] == [("x-model", b"m")]
    assert common.clear_route_cache and not common.HasField("body_mutation")
    assert stream.session.done


@pytest.mark.parametrize(
    ("plugin", "configured", "selected"),
    [(ROUTE, pb.NONE, pb.NONE), (EVENTS, pb.NONE, FD), (EVENTS, pb.STREAMED, pb.STREAMED)],
)
async def test_a_request_of_unknown_length_is_asked_for_its_trailers(plugin, configured, selected):
    [reply] = await Stream(processor(plugin), (pb.BUFFERED, configured)).request_headers()
    override = reply.mode_override
    assert (override.request_body_mode, override.request_trailer_mode) == (pb.BUFFERED, pb.SEND)
    assert (override.response_body_mode, override.response_trailer_mode == pb.SEND) == (selected, selected != pb.NONE)


def test_synchronous_hooks_need_no_event_loop():
    stream = Stream(processor(ROUTE, EVENTS))
    for step in (stream.request(), stream.response_headers(), stream.body("response", BackendReply.saying("a").raw)):
        with pytest.raises(StopIteration):
            step.send(None)
    assert stream.session.done


async def test_header_hooks_close_the_stream_at_the_response_headers():
    stream = Stream(processor(TAG))
    assert not (await stream.request())[0].HasField("mode_override")
    assert not stream.session.done
    [reply] = await stream.response_headers()
    assert reply.response_headers.response.header_mutation.set_headers[0].header.key == "x-tag"
    assert stream.session.done


async def test_a_body_hook_selects_full_duplex_and_holds_the_response_headers():
    stream = Stream(processor(EVENTS))
    override = (await stream.request())[0].mode_override
    assert (override.request_body_mode, override.response_body_mode) == (pb.BUFFERED, FD)
    assert override.response_trailer_mode == pb.SEND
    assert await stream.response_headers(SSE | {"content-length": "9"}) == []
    replies = await stream.body("response", BackendReply.saying("a").raw, end=False)
    assert kinds(replies) == ["response_headers", "response_body"]
    assert replies[0].response_headers.response.header_mutation.remove_headers == ["content-length"]
    assert not stream.session.done
    assert streamed(await stream.body("response", b"")) == (b"", [True])
    assert stream.session.done


async def test_full_duplex_runs_plugins_once_whatever_ends_the_body():
    counted = processor(ROUTE)
    stream = Stream(counted, (FD, FD))
    assert await stream.request_headers() == []
    assert await stream.body("request", BODY, end=False) == []
    replies = await stream.body("request", b"")
    assert kinds(replies) == ["request_headers", "request_body"]
    assert streamed(replies) == (BODY, [True])
    assert await stream.body("request", BODY) == [], "a repeated last chunk"
    assert counted.runtime.registry.registry.get_sample_value("ipp_success_total") == 1

    stream = Stream(counted, (FD, FD))
    await stream.request_headers(), await stream.body("request", BODY, end=False)
    replies = await stream.trailers("request")
    assert kinds(replies) == ["request_headers", "request_body", "request_trailers"]
    assert streamed(replies) == (BODY, [False])


async def test_full_duplex_never_closes_before_the_response_has_ended():
    stream = Stream(processor(ROUTE), (FD, FD))
    await stream.request()
    assert kinds(await stream.response_headers()) == ["response_headers"]
    assert streamed(await stream.body("response", b"x" * 130_000, end=False)) == (b"x" * 130_000, [False] * 3)
    assert not stream.session.done
    assert kinds(await stream.trailers("response")) == ["response_trailers"]
    assert stream.session.done


async def test_a_proxy_that_names_no_modes_is_taken_to_be_in_full_duplex_unless_told_otherwise():
    assert await Stream(processor(ROUTE), None).request_headers() == []
    told = processor(ROUTE)
    told.assumed = Modes(pb.BUFFERED, pb.NONE)
    assert kinds(await Stream(told, None).request_headers()) == ["request_headers"]


async def test_envoys_own_reply_before_the_request_body_passes_untouched():
    guarded = processor(EVENTS, COUNT)
    stream = Stream(guarded)
    await stream.request_headers()
    assert kinds(await stream.response_headers({":status": "413"})) == ["response_headers"]
    assert streamed(await stream.body("response", b"Payload Too Large")) == (b"Payload Too Large", [True])
    assert stream.session.done and outcomes(guarded) == []


async def test_an_earlier_filters_reply_passes_although_no_request_came():
    stream = Stream(processor(EVENTS))
    replies = await stream.send(headers_message("response_headers", {":status": "401"}, False, (FD, FD)))
    assert kinds(replies) == ["response_headers"]
    assert streamed(await stream.body("response", b"no")) == (b"no", [True])


async def test_after_an_error_event_the_rest_is_swallowed():
    stream = Stream(processor('{type: "tests.support.plugins:DenyEvents"}'))
    await stream.request(), await stream.response_headers()
    data, ends = streamed(await stream.body("response", BackendReply.saying("ok", "forbidden").raw, end=False))
    assert b"Not allowed" in data and ends == [False]
    assert await stream.body("response", b"data: more\n\n", end=False) == []
    assert streamed(await stream.body("response", b"data: more\n\n")) == (b"", [True])


@pytest.mark.parametrize(
    ("message", "setting"),
    [
        (pb.ProcessingRequest(request_body=pb.HttpBody(body=BODY)).SerializeToString(), "request_header_mode"),
        (b"", "unknown"),
        (b"\xff\xff", "failed"),
    ],
)
async def test_messages_out_of_order_are_refused(message, setting, caplog):
    [reply] = await awaited(processor(ROUTE).open().handle(message))
    assert pb.ProcessingResponse.FromString(reply).immediate_response.status.code == 500
    assert setting in caplog.text


async def test_a_worker_holds_only_so_many_bodies():
    small = processor(ROUTE, max_held_bytes=20)
    first, second, third = (Stream(small, (FD, FD)) for _ in range(3))
    await first.request_headers(), await first.body("request", BODY, end=False)
    answer = (await second.request())[0].immediate_response
    assert answer.status.code == 503 and b"--max-held-bytes" in answer.body
    assert "retry-after" in [option.header.key for option in answer.headers.set_headers]
    first.session.close()
    assert kinds(await third.request()) == ["request_headers", "request_body"]


async def test_a_hook_that_runs_out_of_time_is_a_504():
    stream = Stream(processor(COMMANDS, hook_timeout=0.01))
    [reply] = await stream.request_headers(end=True, x_do="hang")
    assert reply.immediate_response.status.code == 504
    assert b"--hook-timeout" in reply.immediate_response.body


async def test_cancelled_streams_leave_nothing_behind(caplog):
    caplog.set_level(logging.CRITICAL)
    busy, tasks, states = processor(COUNT, COMMANDS, EVENTS), len(asyncio.all_tasks()), []
    gc.collect(), gc.disable()
    try:
        for number in range(1000):
            stream, moment = Stream(busy, (FD, FD)), number % 4
            await stream.request_headers(x_do="hang" if moment == 3 else "")
            states.append(weakref.ref(Marker.put_in(stream.session._exchange.state)))
            if moment == 1:
                await stream.body("request", BODY[:5], end=False)
            elif moment == 2:
                await stream.body("request", BODY), await stream.response_headers()
                await stream.body("response", b'data: {"choi', end=False)
            elif moment == 3:
                task = asyncio.create_task(stream.body("request", BODY))
                await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                assert task.cancelled()
                del task
            stream.session.close()
            stream.session.close()
        # Freed without the cycle collector, except where a cancelled task's traceback holds on.
        assert not any(state() for number, state in enumerate(states) if number % 4 != 3)
    finally:
        gc.enable()
    sample = busy.runtime.registry.registry.get_sample_value
    assert sample("payload_processor_requests_in_flight") == sample("payload_processor_buffered_bytes") == 0
    assert outcomes(busy) == ["aborted"] * 500
    assert len(asyncio.all_tasks()) == tasks


class Marker:
    @classmethod
    def put_in(cls, state):
        return state.setdefault("marker", cls())
