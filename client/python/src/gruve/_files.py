"""The files that a client's arguments name."""

import os
from pathlib import Path

from gruve._errors import invalid

FilePath = str | os.PathLike[str]


def read_file(what: str, path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise invalid(f"{what}: {error.strerror}") from None
