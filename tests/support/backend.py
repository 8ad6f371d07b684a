"""A model backend's stand-in, with control over every byte that it sends."""

import json
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from payload_processor import Headers


@dataclass
class Received:
    method: str
    path: str
    headers: Headers
    raw: bytes
    disconnected: threading.Event = field(default_factory=threading.Event)

    @property
    def body(self):
        return json.loads(self.raw)


@dataclass
class Script:
    """`body` is sent with a content-length. `chunks` is sent chunked instead; a threading.Event among them is
    waited for, HANG waits until the peer leaves, and BREAK drops the connection. `silent` sends no headers.
    """

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    chunks: object = None
    trailers: dict = field(default_factory=dict)
    silent: bool = False

    @classmethod
    def of(cls, reply, piece_bytes=None):
        """From a BackendReply, whole or in pieces."""
        headers = {name: value for name, value in reply.header_pairs if name != ":status"}
        if piece_bytes is None:
            return cls(reply.raw, reply.status, headers)
        raw = reply.raw
        return cls(b"", reply.status, headers, [raw[i : i + piece_bytes] for i in range(0, len(raw), piece_bytes)])


HANG, BREAK = object(), object()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        pieces = []
        while size := int(self.rfile.readline() or b"0", 16):
            pieces.append(self.rfile.read(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(pieces)

    def _serve(self):
        backend = self.server.backend
        pairs = [(name, value.encode("latin-1").decode(errors="replace")) for name, value in self.headers.items()]
        received = Received(self.command, self.requestline.split(" ")[1], Headers(pairs), self._read_body())
        backend.requests.append(received)
        script = backend.script(received) if callable(backend.script) else backend.script
        try:
            self._play(script if isinstance(script, Script) else Script.of(script))
        except OSError:
            self.close_connection = True
            received.disconnected.set()

    def _play(self, script):
        if script.silent:
            self.connection.recv(1)
            raise ConnectionResetError
        body = script.body
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response_only(script.status)
        default_type = "application/json" if script.chunks is None else "text/event-stream"
        for name, values in {"content-type": default_type, **script.headers}.items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(name, value)
        if script.chunks is None:
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in script.chunks:
            if isinstance(chunk, threading.Event):
                chunk.wait(60)
            elif chunk is BREAK or chunk is HANG:
                if chunk is HANG:
                    self.connection.recv(1)
                self.connection.shutdown(socket.SHUT_RDWR)
                raise ConnectionResetError
            elif data := chunk.encode() if isinstance(chunk, str) else chunk:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        trailers = "".join(f"{name}: {value}\r\n" for name, value in script.trailers.items())
        self.wfile.write(f"0\r\n{trailers}\r\n".encode())

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_OPTIONS = _serve


class _Server(ThreadingHTTPServer):
    request_queue_size = 4096

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class Backend:
    """`script` is a Script, a BackendReply, or a function from the Received request to one of those."""

    def __init__(self, ssl_context=None):
        self.reset()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.backend = self
        if ssl_context:
            self._server.socket = ssl_context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.requests = []
        self.script = Script({"ok": True})

    @property
    def last(self):
        return self.requests[-1]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
