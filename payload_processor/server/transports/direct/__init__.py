"""A lean gRPC server for the ext_proc service, which reads HTTP/2 frames itself.

    listener     sockets, TLS, the methods that are served, draining
    connection   HTTP/2: frames, settings and the connection's windows
    stream       one gRPC call: its messages, its windows, and driving its handler
    pacer        putting off new calls while open ones are waiting
    headers      HPACK, through the `hpack` library, and which header blocks are malformed
    closed       what a late frame on a closed stream means

It is cheap because a message is answered inside the read that brought it, with no task, and because all the
answers to one read leave in one write. Only in a burst does a new call wait.
"""

from payload_processor.server.transports.direct.listener import DirectTransport

__all__ = ["DirectTransport"]
