"""Calls from a well-behaved client."""

import h2.events
import pytest
from h2.settings import SettingCodes

from payload_processor.observability.logs import request_id
from payload_processor.server.transports.direct import frames
from payload_processor.server.transports.direct.frames import STREAM_WINDOW_BYTES
from tests.direct.wire import Client, Echo, Server, call_headers, message


@pytest.fixture
def server(loop):
    server = Server(loop)
    yield server
    server.disconnect()


@pytest.fixture
def client(server):
    return Client(server)


def test_a_call_that_the_handler_ends_gets_ok_and_is_told_to_stop_sending(server, client):
    stream = client.open()
    client.send(stream, message(b"one") + message(b"") + message(b"last") + message(b"unread"))
    assert client.replies(stream) == [b"one", b"", b"last"]
    assert client.headers[stream] == {":status": "200", "content-type": "application/grpc", "grpc-status": "0"}
    assert (type(client.events[-1]), client.events[-1].error_code) == (h2.events.StreamReset, 0)
    assert server.handlers[0].seen == [b"one", b"", b"last", "closed"]


def test_a_call_that_the_client_ends_is_answered_in_full_first(server, client):
    stream = client.open()
    client.h2.send_data(stream, message(b"wait") + message(b"two"), end_stream=True)
    client.exchange()
    assert client.headers[stream] == {}  # until they leave, Envoy can retry the call
    server.gate.set()
    client.exchange()
    assert (client.replies(stream), client.status(stream)) == ([b"wait", b"two"], "0")
    assert isinstance(client.events[-1], h2.events.StreamEnded)


def test_all_answers_to_one_read_leave_in_one_write_with_no_turn_of_the_loop(server, client):
    for _ in range(20):
        client.h2.send_data(client.open(), message(b"last"))
    server.feed(client.h2.data_to_send())
    (written,) = server.socket.writes
    assert written.count(b"last") == 20


def test_padding_priority_continuation_and_ping(client):
    client.h2.max_outbound_frame_size = 16384
    client.h2.send_headers(1, [*call_headers(), ("x-long", "é" * 9000)])
    client.h2.send_headers(3, call_headers(), priority_weight=7)
    client.h2.prioritize(1, weight=3)
    client.h2.ping(b"12345678")
    for stream in (1, 3):
        client.h2.send_data(stream, message(b"padded"), pad_length=200)
    client.exchange(cut=1000)
    assert client.replies(1) == client.replies(3) == [b"padded"]
    assert [e.ping_data for e in client.events if isinstance(e, h2.events.PingAckReceived)] == [b"12345678"]


def test_padding_alone_does_not_use_up_the_window(client):
    stream = client.open()
    for _ in range(3):
        for _ in range(STREAM_WINDOW_BYTES // 2 // 256):
            client.h2.send_data(stream, b"", pad_length=255)
        client.exchange()
    assert client.send(stream, message(b"hi")) == b""


def test_a_message_larger_than_every_window_passes_both_ways(client):
    body = bytes(range(256)) * 10_000
    stream = client.open()
    assert client.send(stream, message(body)) == b""
    assert client.replies(stream) == [body]


def test_a_large_message_needs_only_one_round_trip(client):
    stream = client.open()
    rest = client.send(stream, message(bytes(2**22))[:STREAM_WINDOW_BYTES])
    assert (rest, client.h2.local_flow_control_window(stream)) == (b"", 2**22 + 5 - STREAM_WINDOW_BYTES)


def test_the_connection_window_is_given_back(server, monkeypatch):
    monkeypatch.setattr(frames, "CONNECTION_WINDOW_BYTES", 1000)
    client = Client(server)
    client.send(client.open(), message(bytes(995)))
    assert client.h2.outbound_flow_control_window == 2**30


def test_a_client_that_takes_no_replies_is_held_to_one_window_and_loses_nothing(server):
    client = Client(server, {SettingCodes.INITIAL_WINDOW_SIZE: 0})
    bodies = [bytes([number]) * 50_000 for number in range(30)]
    stream, data = client.open(), b"".join(map(message, bodies))
    rest = client.send(stream, data)
    assert len(data) - len(rest) == STREAM_WINDOW_BYTES
    assert server.handlers[0].seen == bodies[:1]
    client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 65535})
    client.exchange()
    assert client.send(stream, rest) == b""
    assert client.replies(stream) == bodies


def test_the_status_waits_behind_replies_that_wait_for_the_connection_window(server):
    client = Client(server, {SettingCodes.INITIAL_WINDOW_SIZE: 2**20})
    client.acknowledges = False
    body, streams = b"last" + bytes(100_000), [client.open(), client.open()]
    for stream in streams:
        client.send(stream, message(body))
    assert [client.status(stream) for stream in streams] == [None, None]
    client.h2.increment_flow_control_window(200_000)
    client.exchange()
    assert [(client.replies(stream), client.status(stream)) for stream in streams] == [([body], "0")] * 2


def test_a_suspended_call_is_held_to_one_window_and_delays_no_other(server, client):
    slow, quick = client.open(), client.open()
    rest = client.send(slow, message(b"wait") + message(bytes(STREAM_WINDOW_BYTES)))
    client.send(quick, message(b"hi"))
    assert (len(rest), client.replies(slow), client.replies(quick)) == (14, [], [b"hi"])
    server.gate.set()
    client.exchange()
    client.send(slow, rest)
    assert client.replies(slow) == [b"wait", bytes(STREAM_WINDOW_BYTES)]


@pytest.mark.parametrize("first_ends_by", ["arriving", "reset"])
def test_large_messages_take_turns_when_together_they_pass_the_bound(loop, first_ends_by):
    client = Client(Server(loop, room=2**20))
    body = bytes(2**21)
    first, second, small = client.open(), client.open(), client.open()
    assert client.send(first, message(body)[:-1]) == b""
    rest = client.send(second, message(body))
    client.send(small, message(b"hi"))
    assert (len(rest), client.replies(small)) == (len(body) + 5 - STREAM_WINDOW_BYTES, [b"hi"])
    if first_ends_by == "reset":
        client.h2.reset_stream(first)
    else:
        client.h2.send_data(first, b"\0")
    client.exchange()
    assert client.send(second, rest) == b""
    assert client.replies(second) == [body]


@pytest.mark.parametrize("started", [True, False])
def test_a_reset_cancels_a_suspended_handler_and_then_closes_it(server, client, started):
    stream = client.open()
    client.h2.send_data(stream, message(b"wait") + message(b"unread"))
    if started:
        client.exchange()
    client.h2.reset_stream(stream)
    client.exchange()
    assert server.handlers[0].seen == [b"wait", *["cancelled"] * started, "closed"]


def test_a_lost_connection_closes_every_call(loop):
    server = Server(loop)
    client = Client(server)
    client.send(client.open(), message(b"wait"))
    client.send(client.open(), message(b"hi"))
    server.disconnect()
    assert [handler.seen for handler in server.handlers] == [[b"wait", "cancelled", "closed"], [b"hi", "closed"]]


def test_each_call_keeps_its_own_context_variables(client, monkeypatch):
    async def previous_id(self, data):
        previous = request_id.get()
        request_id.set(data.decode())
        return [previous.encode()]

    monkeypatch.setattr(Echo, "handle", previous_id)
    one, two = client.open(), client.open()
    for stream, body in [(one, b"a"), (two, b"b"), (one, b"c")]:
        client.send(stream, message(body))
    assert (client.replies(one), client.replies(two), request_id.get()) == ([b"", b"a"], [b""], "")


def test_reading_stops_while_the_socket_is_full(server):
    server.connection.pause_writing()
    assert not server.socket.reading
    server.connection.resume_writing()
    assert server.socket.reading


def test_our_header_blocks_suit_any_table_size(server):
    client = Client(server, {SettingCodes.HEADER_TABLE_SIZE: 0})
    stream = client.open()
    client.send(stream, message(b"last"))
    assert client.status(stream) == "0"


@pytest.mark.parametrize(
    ("headers", "data", "http_status", "grpc_status"),
    [
        (call_headers(path="/other"), b"", "200", "12"),
        (call_headers(method="GET"), b"", "405", "13"),
        (call_headers(content_type="text/plain"), b"", "415", "13"),
        (call_headers(), b"\1\0\0\0\1x", "200", "12"),
        (call_headers(), b"\0\xff\xff\xff\xff", "200", "8"),
        (call_headers(), message(b"cut short")[:-1], "200", "13"),
        (call_headers(), message(b"hi") + message(b"crash"), "200", "13"),
    ],
)
def test_a_bad_call_gets_a_status_and_the_connection_goes_on(client, headers, data, http_status, grpc_status):
    bad, good = client.open(headers), client.open()
    client.h2.send_data(bad, data, end_stream=True)
    client.send(good, message(b"hi"))
    assert (client.headers[bad][":status"], client.status(bad)) == (http_status, grpc_status)
    assert client.headers[bad]["grpc-message"]
    assert client.replies(good) == [b"hi"]
