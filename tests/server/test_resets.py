import ctypes
import json
import queue

import grpc
import pytest

from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc.wire import SERVICE
from tests.support import wait_for
from tests.support.messages import headers_message

CALLS = 1500
MOST_BYTES_PER_CALL = 48  # grpcio's own leak is 96


def request_headers(*, end, **extra):
    headers = {":method": "POST", ":path": "/", **extra}
    return headers_message("request_headers", headers, end, (pb.BUFFERED, pb.NONE)).SerializeToString()


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's statistics")
def test_calls_that_the_proxy_resets_leave_no_native_memory_behind(rig):
    server = rig.serve(json.dumps({"plugins": [{"type": "tests.server.plugins:NativeHeap"}]}))
    channel = rig.enter_context(grpc.insecure_channel(f"127.0.0.1:{server.flags['grpc_port']}"))
    process = channel.stream_stream(f"/{SERVICE}/Process")

    def first_reply_then_reset(message):
        outbox = queue.SimpleQueue()
        outbox.put(message)
        call = process(iter(outbox.get, None))
        reply = next(call)
        call.cancel()
        outbox.put(None)
        return pb.ProcessingResponse.FromString(reply)

    def heap_after(calls):
        for _ in range(calls):
            first_reply_then_reset(request_headers(end=False))
        wait_for(lambda: server.metric("payload_processor_requests_in_flight") == 0, "the calls to end")
        reply = first_reply_then_reset(request_headers(end=True, **{"x-heap": "?"}))
        return int(reply.request_headers.response.header_mutation.set_headers[0].header.raw_value)

    warm = heap_after(200)
    assert (heap_after(CALLS) - warm) / CALLS < MOST_BYTES_PER_CALL
