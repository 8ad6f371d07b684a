"""A burst of new calls, and what waits in a stream meanwhile. A slice of no time puts off every new call."""

from payload_processor.server.transports.direct.frames import STREAM_WINDOW_BYTES
from payload_processor.server.transports.direct.pacer import NEW_CALL_MESSAGES
from tests.direct.wire import Client, Server, message


def test_an_open_call_is_answered_before_the_new_ones_in_front_of_it(loop):
    server = Server(loop, slice_seconds=0)
    client = Client(server)
    running = client.open()
    client.send(running, message(b"early") * NEW_CALL_MESSAGES)
    left, *burst = (client.open() for _ in range(4))
    for stream in (left, *burst):
        client.h2.send_data(stream, message(b"one"))
        client.h2.send_data(stream, message(b"two"), end_stream=True)
    client.h2.reset_stream(left)
    client.h2.send_data(running, message(b"chunk"))
    server.feed(client.h2.data_to_send())
    assert [handler.seen[-1:] for handler in server.handlers] == [[b"chunk"], ["closed"], [], [], []]
    client.exchange()
    assert [(client.replies(stream), client.status(stream)) for stream in burst] == [([b"one", b"two"], "0")] * 3
    assert server.handlers[1].seen == ["closed"]
    server.disconnect()


def test_a_call_that_is_put_off_gets_no_window_and_what_it_holds_is_counted(loop):
    server = Server(loop, slice_seconds=0)
    client = Client(server)
    stream = client.open()
    client.h2.send_data(stream, message(bytes(STREAM_WINDOW_BYTES - 5)))
    server.feed(client.h2.data_to_send())
    assert (server.take(), sum(server.queued)) == (b"", STREAM_WINDOW_BYTES)
    client.exchange()
    assert (len(client.replies(stream)), sum(server.queued)) == (1, 0)
    server.disconnect()


def test_replies_that_the_peer_has_not_taken_are_counted_until_the_call_ends(loop):
    server = Server(loop)
    client = Client(server)
    client.acknowledges = False
    stream = client.open()
    client.send(stream, message(bytes(200_000)))
    assert sum(server.queued) == 200_005 - len(client.received[stream]) > 0
    server.disconnect()
    assert sum(server.queued) == 0
