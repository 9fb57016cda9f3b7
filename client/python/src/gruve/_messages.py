"""The messages of gruve.proto.

They are made at import from its descriptor, in a pool of their own. Unlike generated code, that
works with any release of protobuf, and beside stubs that a program generated from the same file.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, empty_pb2, message_factory, wrappers_pb2

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    resources.files("gruve").joinpath("gruve.binpb").read_bytes()
)
_CLASSES = message_factory.GetMessages(_FILES.file)

# The request class and the response class of each method.
METHODS: dict[str, tuple[Any, Any]] = {
    method.name: (_CLASSES[method.input_type[1:]], _CLASSES[method.output_type[1:]])
    for method in _FILES.file[0].service[0].method
}
# These two have the same wire format as the health check's request and response.
METHODS["Check"] = (empty_pb2.Empty, wrappers_pb2.Int32Value)
SERVING = 1

# The fields of a request, with a dict for each message inside it.
Fields = dict[str, Any]


def path_of(method: str) -> str:
    return f"/{'grpc.health.v1.Health' if method == 'Check' else 'gruve.v1.Gruve'}/{method}"


def make_request(method: str, fields: Fields) -> Any:
    return METHODS[method][0](**fields)
