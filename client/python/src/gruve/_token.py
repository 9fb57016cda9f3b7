"""A client's bearer token."""

import contextlib
import os
import re

from gruve._errors import Error, invalid, quoted
from gruve._files import FilePath, read_file

Metadata = tuple[tuple[str, str], ...]


def _read_token(path: FilePath) -> str:
    what = f"token_file {quoted(os.fspath(path))}"
    content = read_file(what, path)
    if b"\0" in content:
        raise invalid(f"{what} is not UTF-8 text; save it as UTF-8")
    lines = content.decode("utf-8-sig", "replace").splitlines()
    tokens = [words for line in lines if (words := re.sub(r"(^|\s)#.*", "", line).split())]
    if len(tokens) != 1:
        raise invalid(f"{what} holds {len(tokens)} tokens, expected one")
    return tokens[0][-1]  # In the server's file, a name may come before it.


def _metadata(token: str | None, file: FilePath | None) -> Metadata:
    if file is not None:
        if token is not None:
            raise invalid("both token and token_file were given, expected one of them")
        token = _read_token(file)
    if token is None:
        token = os.environ.get("GRUVE_TOKEN")
        if not token:
            return ()
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise invalid('a token is one word of printable ASCII, without "Bearer" before it')
    return (("authorization", f"Bearer {token.strip()}"),)


class Token:
    def __init__(self, token: str | None, file: FilePath | None) -> None:
        self._file = file
        self.metadata = _metadata(token, file)

    def reread(self) -> None:
        """Takes the token that its file has now, if it has a file and that is good."""
        if self._file is not None:
            with contextlib.suppress(Error):
                self.metadata = _metadata(None, self._file)
