"""gRPC health. As in llm-d, any service name gets an answer."""

from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health_pb2

from payload_processor.extproc.wire import SERVICE

HEALTH_SERVICE = "grpc.health.v1.Health"
LIVENESS = "liveness"


class Health:
    """The name `liveness` is always serving. Every other name says whether the worker is ready."""

    def __init__(self, is_ready: Callable[[], bool]) -> None:
        self._is_ready = is_ready

    def check(self, request: bytes) -> bytes:
        serving = health_pb2.HealthCheckRequest.FromString(request).service == LIVENESS or self._is_ready()
        status = "SERVING" if serving else "NOT_SERVING"
        return health_pb2.HealthCheckResponse(status=status).SerializeToString()

    def list(self, request: bytes) -> bytes:
        # HealthListResponse is newer than grpcio's copy of the protocol: one map entry, in field 1.
        name, status = SERVICE.encode(), self.check(b"")
        entry = bytes([0x0A, len(name)]) + name + bytes([0x12, len(status)]) + status
        return bytes([0x0A, len(entry)]) + entry

    def add_to(self, server: grpc.aio.Server) -> None:
        def handler(answer: Callable[[bytes], bytes]) -> Any:
            async def call(request: bytes, _: Any) -> bytes:
                return answer(request)

            return grpc.unary_unary_rpc_method_handler(call)

        handlers = {"Check": handler(self.check), "List": handler(self.list)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(HEALTH_SERVICE, handlers)])
