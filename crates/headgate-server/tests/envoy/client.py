"""A gRPC client that shares nothing with the server: gRPC's C core, and the schemas that Envoy publishes.

Its arguments are an address and, for TLS, a file of certificates to trust. Each line of input is a call, as JSON with a
`method`, a `message` and `metadata`. Each line of output is the answer, or its `error` and `details`.
"""

import json
import sys
from pathlib import Path

import grpc
from envoy.service.ratelimit.v3 import rls_pb2
from google.protobuf import json_format
from grpc_health.v1 import health_pb2

# These schemas predate `is_negative_hits`, so it travels as a field that they do not know: number 4, true.
NEGATIVE_HITS = b"\x20\x01"
# Envoy puts a header's bytes in a string field as they came, which Python's protobuf will not do.
STAND_IN, NOT_UTF8 = b"<not utf-8>", b"\xff" * 11


def rate_limit_request(fields):
    refunds = [descriptor.pop("is_negative_hits", False) for descriptor in fields.get("descriptors", [])]
    request = json_format.ParseDict(fields, rls_pb2.RateLimitRequest())
    for descriptor, is_refund in zip(request.descriptors, refunds, strict=True):
        if is_refund:
            descriptor.MergeFromString(NEGATIVE_HITS)
    return request.SerializeToString().replace(STAND_IN, NOT_UTF8)


def rate_limit_response(message):
    response = rls_pb2.RateLimitResponse.FromString(message)
    headers = {header.key: header.value for header in response.response_headers_to_add}
    return as_fields(response) | {"response_headers_to_add": headers, "raw_body": response.raw_body.decode()}


def health_request(fields):
    return health_pb2.HealthCheckRequest(**fields).SerializeToString()


def health_response(message):
    return as_fields(health_pb2.HealthCheckResponse.FromString(message))


def as_fields(message):
    return json_format.MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


METHODS = {
    method.name: (f"/{service.full_name}/{method.name}", write, read)
    for schema, write, read in [
        (rls_pb2, rate_limit_request, rate_limit_response),
        (health_pb2, health_request, health_response),
    ]
    for service in schema.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def call(channel, method, message, metadata):
    try:
        return channel.unary_unary(*METHODS[method])(message, metadata=list(metadata.items()), timeout=20)
    except grpc.RpcError as error:
        return {"error": error.code().name, "details": error.details()}


def connect(address, trusted=None):
    options = [("grpc.enable_http_proxy", 0)]
    if trusted is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(Path(trusted).read_bytes()), options)


if __name__ == "__main__":
    with connect(*sys.argv[1:]) as channel:
        for line in sys.stdin:
            print(json.dumps(call(channel, **json.loads(line))), flush=True)
