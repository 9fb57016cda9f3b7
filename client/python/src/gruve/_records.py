"""The name in an exported session's record, whose format reliability.md describes."""

import struct

_NAMES_OFFSET = 48


def name_of(record: bytes) -> tuple[str, str]:
    """Its model and its id. Both are empty if it is too damaged to say, which a server reports."""
    names = []
    offset = _NAMES_OFFSET
    try:
        for _ in range(2):
            (size,) = struct.unpack_from("<I", record, offset)
            (name,) = struct.unpack_from(f"{size}s", record, offset + 4)
            names.append(name.decode())
            offset += 4 + size
    except (struct.error, UnicodeDecodeError):
        return "", ""
    return names[0], names[1]
