import socket

import h2.connection
import h2.events


def post_only_trailers(port, path, headers):
    """Sends headers and trailers over HTTP/2, with no body between them. Returns the reply's status."""
    connection = h2.connection.H2Connection()
    connection.initiate_connection()
    request = {":method": "POST", ":scheme": "http", ":authority": "llm", ":path": path, **headers}
    connection.send_headers(1, list(request.items()))
    connection.send_headers(1, [("x-sum", "1")], end_stream=True)
    with socket.create_connection(("127.0.0.1", port), timeout=30) as wire:
        wire.sendall(connection.data_to_send())
        while data := wire.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    return int(dict(event.headers)[b":status"])
    raise ConnectionError("Envoy closed the connection without a reply")
