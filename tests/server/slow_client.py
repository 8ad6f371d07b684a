import socket
from contextlib import ExitStack

import hpack

from payload_processor.server.transports.direct import frames


class SlowHttp2Client(ExitStack):
    """Gets a path, and takes only the first window of the reply until `finish`."""

    def __init__(self, port, path="/"):
        super().__init__()
        self._socket = self.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        self._incoming = self.enter_context(self._socket.makefile("rb"))
        self._body = b""
        block = hpack.Encoder().encode({":method": "GET", ":scheme": "http", ":authority": "gateway", ":path": path})
        request = frames.frame(frames.HEADERS, frames.END_HEADERS | frames.END_STREAM, 1, block)
        self._socket.sendall(frames.PREFACE + frames.frame(frames.SETTINGS, 0, 0) + request)
        while len(self._body) < frames.DEFAULT_WINDOW_BYTES:
            assert not self._read_frame(), "the reply fits in the first window"

    def finish(self):
        self._socket.sendall(frames.window_update(0, 2**30) + frames.window_update(1, 2**30))
        while not self._read_frame():
            pass
        return self._body

    def _read_frame(self):
        """Whether it ended the reply."""
        head = self._incoming.read(frames.HEAD_BYTES)
        assert head, "the reply was cut"
        word, flags, _ = frames.HEAD.unpack(head)
        kind, payload = word & 0xFF, self._incoming.read(word >> 8)
        if kind == frames.DATA:
            self._body += payload
        return kind == frames.DATA and flags & frames.END_STREAM
