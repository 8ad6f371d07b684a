"""gRPC reflection, which describes our messages under the service name that Envoy calls."""

from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from payload_processor.extproc import ext_proc_pb2
from payload_processor.extproc.wire import SERVICE
from payload_processor.server.admin.health import HEALTH_SERVICE


def add_reflection(server: grpc.aio.Server, *, with_ext_proc: bool = True) -> None:
    # A pool of our own: in the default one the service would clash with Envoy's generated code.
    pool = descriptor_pool.DescriptorPool()
    for file in (ext_proc_pb2.DESCRIPTOR, health_pb2.DESCRIPTOR, reflection_pb2.DESCRIPTOR):
        _add(pool, file)
    package, _, name = SERVICE.rpartition(".")
    service = descriptor_pb2.FileDescriptorProto(
        name="payload_processor/service.proto",
        package=package,
        dependency=[ext_proc_pb2.DESCRIPTOR.name],
        syntax="proto3",
    )
    service.service.add(name=name).method.add(
        name="Process",
        input_type="." + ext_proc_pb2.ProcessingRequest.DESCRIPTOR.full_name,
        output_type="." + ext_proc_pb2.ProcessingResponse.DESCRIPTOR.full_name,
        client_streaming=True,
        server_streaming=True,
    )
    pool.AddSerializedFile(service.SerializeToString())
    names = [HEALTH_SERVICE, reflection.SERVICE_NAME, *([SERVICE] if with_ext_proc else [])]
    reflection.enable_server_reflection(names, server, pool)


def _add(pool: descriptor_pool.DescriptorPool, file: Any) -> None:
    for dependency in file.dependencies:
        _add(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)
