"""The two kinds of Protocol Buffers field that pprof's messages need."""


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def numbers(*values: int, first: int = 1) -> bytes:
    """Fields with consecutive numbers. A zero is the default, so it is left out."""
    return b"".join(
        varint(field << 3) + varint(value % 2**64)
        for field, value in enumerate(values, first)
        if value
    )


def nested(field: int, content: bytes) -> bytes:
    """A message, a string or a packed list of varints."""
    return varint(field << 3 | 2) + varint(len(content)) + content
