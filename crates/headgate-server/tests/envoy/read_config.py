"""Reads an Envoy configuration by Envoy's schemas, which refuse an unknown field or value, and prints it as JSON."""

import importlib
import sys
from pathlib import Path

import yaml
from envoy.config.bootstrap.v3 import bootstrap_pb2
from google.protobuf import json_format

# Importing an extension lets its `@type` be resolved.
for extension in [
    "filters.http.ratelimit.v3.rate_limit",
    "filters.http.router.v3.router",
    "filters.network.http_connection_manager.v3.http_connection_manager",
    "upstreams.http.v3.http_protocol_options",
]:
    importlib.import_module(f"envoy.extensions.{extension}_pb2")

config = json_format.ParseDict(yaml.safe_load(Path(sys.argv[1]).read_text()), bootstrap_pb2.Bootstrap())
print(json_format.MessageToJson(config, preserving_proto_field_name=True))
