"""The exceptions of the package."""

import json
import re
from typing import Any

import grpc
from numpy.typing import NDArray

_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}
# Controls, line separators and marks of writing direction, which a terminal would act on.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f]")


class Error(Exception):
    """A failed call.

    `code` is the name of its gRPC code, such as "NOT_FOUND", and `message` describes it for people.
    `reason` is empty, or a word for programs to test, such as "OVERLOADED": see docs/api.md.
    """

    def __init__(self, code: str, message: str, reason: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.code}: {printable(self.message)}"


class GroupError(Error):
    """Some sessions of a group failed. The message is that of the first failure.

    `errors` maps their indexes to their errors. After a step, the others have advanced, and
    `outputs` has their rows, with zeros in those that failed. The code is then "PARTIAL", since
    a retry would advance them again. Otherwise the code and reason are the first error's.
    """

    def __init__(self, errors: dict[int, Error], outputs: dict[str, NDArray[Any]]) -> None:
        first = errors[min(errors)]
        others = f" (and {len(errors) - 1} more failed)" if len(errors) > 1 else ""
        code, reason = ("PARTIAL", "") if outputs else (first.code, first.reason)
        super().__init__(code, first.message + others, reason)
        self.args = (errors, outputs)  # Unpickling passes these to the constructor.
        self.errors = errors
        self.outputs = outputs


# Keyed by the session's index in a call.
Errors = dict[int, Error]


def raise_first(errors: Errors) -> None:
    if errors:
        raise errors[min(errors)]


def raise_all(errors: Errors, outputs: dict[str, NDArray[Any]] | None = None) -> None:
    if errors:
        raise GroupError(errors, outputs or {})


def from_row(row: Any) -> Error:
    return Error(_CODE_NAMES.get(row.code, "UNKNOWN"), row.message, row.reason)


def invalid(message: str) -> Error:
    return Error("INVALID_ARGUMENT", message)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))
