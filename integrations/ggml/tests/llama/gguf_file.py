"""Writes GGUF files whose tensors are all f32."""

import struct
from array import array

ALIGNMENT = 32
STRING, ARRAY = 8, 9


class Signed(int):
    """Stored as an int32, where a plain int is a uint32."""


class Wide(int):
    """Stored as a uint64."""


NUMBERS = {int: (4, "<I"), Signed: (5, "<i"), float: (6, "<f"), Wide: (10, "<Q")}


def encode(value):
    """The value's GGUF type and its bytes."""
    if isinstance(value, str):
        return STRING, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        kinds, items = zip(*map(encode, value), strict=True)
        return ARRAY, struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)
    kind, layout = NUMBERS[type(value)]
    return kind, struct.pack(layout, value)


def padded(data):
    return data + bytes(-len(data) % ALIGNMENT)


def write(path, metadata, tensors):
    """`tensors` maps a name to a shape, innermost axis first, and the values."""
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(metadata))
    for key, value in metadata.items():
        kind, data = encode(value)
        header += encode(key)[1] + struct.pack("<I", kind) + data
    body = bytearray()
    for name, (shape, values) in tensors.items():
        header += encode(name)[1]
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, len(body))
        body += padded(array("f", values).tobytes())
    path.write_bytes(padded(header) + body)
