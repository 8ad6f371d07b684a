"""A connection of the direct transport with no socket under it, and h2 as its client."""

import asyncio
import math
from collections import defaultdict

import h2.config
import h2.connection
import h2.events
from hyperframe.frame import Frame, GoAwayFrame

from payload_processor.server.transports.direct import frames
from payload_processor.server.transports.direct.connection import Connection
from payload_processor.server.transports.direct.service import ServedMethods
from payload_processor.server.transports.intake import Intake, Room

OPENING = frames.PREFACE + frames.frame(frames.SETTINGS, 0, 0)


def call_headers(path="/echo", method="POST", content_type="application/grpc"):
    pseudo = [(":method", method), (":scheme", "http"), (":authority", "test"), (":path", path)]
    return [*pseudo, ("content-type", content_type), ("te", "trailers")]


def message(body):
    return b"\0" + len(body).to_bytes(4) + body


def messages_in(data):
    found = []
    while len(data) >= 5 and len(data) >= (stop := 5 + int.from_bytes(data[1:5])):
        found.append(bytes(data[5:stop]))
        data = data[stop:]
    return found


def frames_in(data):
    """As hyperframe reads them, which raises on a malformed one."""
    found, rest = [], memoryview(bytes(data))
    while rest:
        frame, size = Frame.parse_frame_header(rest[:9])
        frame.parse_body(rest[9 : 9 + size])
        found.append(frame)
        rest = rest[9 + size :]
    return found


class Echo:
    """Returns each message. Some are also commands."""

    def __init__(self, gate):
        self.gate = gate
        self.seen = []
        self.done = False

    async def handle(self, data):
        self.seen.append(data)
        if data == b"wait":
            await asyncio.sleep(0)
            try:
                await self.gate.wait()
            except asyncio.CancelledError:
                self.seen.append("cancelled")
                raise
        if data == b"crash":
            raise RuntimeError("crash")
        self.done = data.startswith(b"last")
        return [data]

    def close(self):
        self.seen.append("closed")


class Socket(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.writes = []
        self.reading = True
        self.ended = False

    def write(self, data):
        assert not self.ended
        self.writes.append(data)

    def write_eof(self):
        self.ended = True

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def can_write_eof(self):
        return True

    def is_closing(self):
        return False

    def set_write_buffer_limits(self, high=None, low=None):
        self.high_water = high


class Server:
    def __init__(self, loop, max_message_bytes=2**23, room=2**30, slice_seconds=math.inf):
        self.loop = loop
        self.gate = asyncio.Event()
        self.handlers = []
        self.socket = Socket()
        self.queued = []
        service = ServedMethods(
            {b"/echo": self._open}, max_message_bytes, Intake(Room(room), self.queued.append, list, slice_seconds)
        )
        self.connection = Connection(service, loop, lambda _: None)
        self.connection.connection_made(self.socket)

    def _open(self):
        self.handlers.append(Echo(self.gate))
        return self.handlers[-1]

    def feed(self, data):
        self.connection.data_received(data)

    def take(self):
        data = b"".join(self.socket.writes)
        self.socket.writes.clear()
        return data

    def settle(self):
        """Runs the tasks and callbacks that are ready, and those that they make ready."""
        for _ in range(6):
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()

    def disconnect(self):
        self.connection.connection_lost(None)
        self.settle()


class Client:
    """h2 raises if the server breaks the protocol, which includes sending past a window or a frame size."""

    def __init__(self, server, settings=None):
        self.server = server
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.acknowledges = True
        self.received = defaultdict(bytearray)
        self.headers = defaultdict(dict)
        self.events = []
        self.h2.initiate_connection()
        if settings:
            self.h2.update_settings(settings)
        self.exchange()

    def exchange(self, cut=None):
        """Until neither side has more to say. `cut` splits what we send into reads of that size."""
        while True:
            sent = self.h2.data_to_send()
            for start in range(0, len(sent), cut or len(sent) or 1):
                self.server.feed(sent[start : start + (cut or len(sent))])
            self.server.settle()
            answer = self.server.take()
            if not sent and not answer:
                return
            for event in self.h2.receive_data(answer):
                self._note(event)

    def _note(self, event):
        self.events.append(event)
        if isinstance(event, h2.events.DataReceived):
            self.received[event.stream_id] += event.data
            if self.acknowledges:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
            self.headers[event.stream_id].update(event.headers)

    def open(self, headers=None):
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, headers or call_headers())
        return stream

    def send(self, stream, data):
        """Sends as much as the server lets us, and returns the rest."""
        while data and (size := min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)):
            self.h2.send_data(stream, data[:size])
            data = data[size:]
            self.exchange()
        return data

    def replies(self, stream):
        return messages_in(self.received[stream])

    def status(self, stream):
        return self.headers[stream].get("grpc-status")


def check_any_input(loop, data, cut):
    """Whatever follows the opening: no exception, well-formed output, and each handler closed exactly once."""
    server = Server(loop, max_message_bytes=2**12)
    data = OPENING + data
    for start in range(0, len(data), cut):
        server.feed(data[start : start + cut])
    sent = frames_in(server.take())
    assert server.socket.ended == any(isinstance(frame, GoAwayFrame) for frame in sent)
    server.disconnect()
    assert all(handler.seen.count("closed") == 1 and handler.seen[-1] == "closed" for handler in server.handlers)
    return [frame.serialize() for frame in sent]
