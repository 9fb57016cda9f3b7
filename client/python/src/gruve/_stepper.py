"""Steps that happen exactly once: kept until they are durable, and replayed after a loss."""

import collections
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gruve._cursor import Cursor, Layout, Step
from gruve._errors import Error, invalid, quoted
from gruve._messages import Fields
from gruve._router import MOST_ROWS, Answer, Router
from gruve._tensors import TYPE_CODES, Arrays, decode

_log = logging.getLogger("gruve")

_MESSAGE_BYTES = 16 << 20
# One call may lose its server this often. More means that two clients fight over the session.
_MOST_REPLAYS = 16
# A session that was dropped without a word is forgotten after the server's default time-out.
_FORGET_SECONDS = 600.0

# By index into the sessions of a call.
Errors = dict[int, Error]


def errors_of(answers: Sequence[Answer]) -> Errors:
    return {index: answer.error for index, answer in enumerate(answers) if answer.error}


def has_ended(error: Error) -> bool:
    """Whether the session is over, or is no longer the one that this client stepped."""
    if error.code == "FAILED_PRECONDITION":
        # A session whose record the server refuses, as it does one of other weights, is still open.
        return ": its record " not in error.message
    return error.code in ("NOT_FOUND", "ABORTED")


def _split_rows(cursors: Sequence[Cursor], inputs: Arrays) -> list[Step]:
    for name, array in inputs.items():
        if array.shape[:1] != (len(cursors),):
            raise invalid(
                f"input {quoted(name)} has shape {list(array.shape)}, expected a first axis of "
                f"{len(cursors)}, one row a session"
            )
    # In order of name, so that a repeat is the same step however its dict was ordered.
    arrays = dict(sorted(inputs.items()))
    layout = tuple((name, TYPE_CODES[a.dtype], a.shape[1:]) for name, a in arrays.items())
    return [
        Step(cursor.position, layout, tuple([array[row].tobytes() for array in arrays.values()]))
        for row, cursor in enumerate(cursors)
    ]


def _join_rows(cursors: Sequence[Cursor], answers: Sequence[Answer], errors: Errors) -> Arrays:
    """Gathers outputs from the responses. Adds to `errors` rows that fit no array."""
    responses: dict[int, list[int]] = {}
    for index, answer in enumerate(answers):
        if index not in errors:
            responses.setdefault(id(answer.response), []).append(index)
    outputs: Arrays = {}
    for indexes in responses.values():
        arrays = decode(answers[indexes[0]].response.outputs)
        if len(indexes) == len(answers):
            return arrays
        if not outputs:
            for name, array in arrays.items():
                outputs[name] = np.zeros((len(answers), *array.shape[1:]), array.dtype)
        shapes = [{name: a.shape[1:] for name, a in each.items()} for each in (arrays, outputs)]
        if shapes[0] != shapes[1]:
            for index in indexes:
                errors[index] = Error(
                    "FAILED_PRECONDITION",
                    f"the outputs of {cursors[index]} are {shapes[0]} and those of the group are "
                    f"{shapes[1]}, since they run different versions: repeat its step apart",
                )
            continue
        rows = [answers[index].row for index in indexes]
        for name, array in arrays.items():
            outputs[name][indexes] = array[rows]
    return outputs


class Stepper:
    """Each method takes sessions of one model, which its caller has claimed."""

    def __init__(self, router: Router) -> None:
        self._router = router
        # The sessions that may have unsaved steps, held even if their objects are dropped.
        self._unsaved: set[Cursor] = set()
        self._prune_at = 1024

    def unsaved(self) -> list[Cursor]:
        return [cursor for cursor in self._unsaved.copy() if cursor.is_unsaved]

    def adopt(self, cursor: Cursor, info: Any) -> None:
        """Goes on from where a SessionInfo says that the session is."""
        cursor.restart(info.generation, info.position)
        cursor.stored = info.HasField("durable_position")
        cursor.durable_position = info.durable_position
        if cursor.is_unsaved:
            cursor.used_at = time.monotonic()
            self._unsaved.add(cursor)

    def forget(self, cursor: Cursor) -> None:
        cursor.restart(cursor.generation, cursor.position)
        self._unsaved.discard(cursor)

    async def step(self, cursors: Sequence[Cursor], inputs: Arrays) -> tuple[Arrays, Errors]:
        """`inputs` and the outputs have a row for each session."""
        steps = _split_rows(cursors, inputs)
        errors = await self._make_room(cursors, steps[0].size())
        ready = {index: step for index, step in enumerate(steps) if index not in errors}
        answers = await self._deliver(cursors, ready)
        errors |= errors_of(answers)
        # First, so that a row that fits no array stays where it is, and its step can be repeated.
        outputs = _join_rows(cursors, answers, errors)
        now = time.monotonic()
        for index, step in ready.items():
            if index in errors:
                continue
            cursor, (response, row, _, _) = cursors[index], answers[index]
            cursor.position = response.positions[row]
            if cursor.stored and response.durable_positions and cursor.position > step.position:
                cursor.keep(step)
                cursor.forget_before(response.durable_positions[row])
                cursor.used_at = now
                self._unsaved.add(cursor)
        if len(self._unsaved) > self._prune_at:
            self._unsaved -= {c for c in self._unsaved.copy() if c.used_at < now - _FORGET_SECONDS}
            self._prune_at = max(2 * len(self._unsaved), 1024)
        return outputs, errors

    async def catch_up(self, cursors: Sequence[Cursor]) -> Errors:
        """Brings each session's server to the client's position."""
        last = {index: cursor.last for index, cursor in enumerate(cursors) if cursor.last}
        return errors_of(await self._deliver(cursors, last))

    async def checkpoint(
        self, cursors: Sequence[Cursor], store_patience: float | None = None
    ) -> Errors:
        """Returns once every step that was answered is durable."""
        errors: Errors = {}
        for _ in range(_MOST_REPLAYS):
            indexes = [i for i, c in enumerate(cursors) if c.is_unsaved and i not in errors]
            if not indexes:
                return errors
            waiting = [cursors[index] for index in indexes]
            answers = await self._router.exchange(
                "CheckpointSessions", waiting, store_patience=store_patience
            )
            behind = []
            for index, cursor, answer in zip(indexes, waiting, answers, strict=True):
                if answer.error:
                    errors[index] = answer.error
                    continue
                same = answer.response.generations[answer.row] == cursor.generation
                # A server that is behind may have got there by another client's steps.
                if same and answer.response.durable_positions[answer.row] >= cursor.position:
                    cursor.forget_before(cursor.position)
                if cursor.kept:
                    behind.append(index)
                elif cursor.is_unsaved:
                    errors[index] = Error(
                        "DATA_LOSS" if same else "ABORTED",
                        f"{cursor} is no longer at position {cursor.position}",
                    )
            for place, error in (await self.catch_up([cursors[i] for i in behind])).items():
                errors[behind[place]] = error
        for index, cursor in enumerate(cursors):
            if cursor.kept:
                errors.setdefault(index, Error("UNAVAILABLE", f"{cursor} keeps falling behind"))
        return errors

    async def save_all(self, cursors: Sequence[Cursor]) -> dict[Cursor, Error]:
        """Checkpoints sessions of any models. Gives the errors of those that have not ended."""
        by_model: dict[str, list[Cursor]] = {}
        for cursor in cursors:
            by_model.setdefault(cursor.model, []).append(cursor)
        return {
            group[index]: error
            for group in by_model.values()
            for index, error in (await self.checkpoint(group)).items()
            if not has_ended(error)
        }

    async def _make_room(self, cursors: Sequence[Cursor], size: int) -> Errors:
        limit = self._router.settings.replay_bytes
        full = [i for i, c in enumerate(cursors) if c.kept and c.kept_bytes + size > limit]
        waiting = [cursors[index] for index in full]
        failed = await self.checkpoint(waiting, store_patience=0) if waiting else {}
        stalled = [place for place, error in failed.items() if error.code == "UNAVAILABLE"]
        if stalled:
            _log.warning(
                "%s%s: the replay buffer of %d bytes is full, so steps wait: %s",
                waiting[stalled[0]],
                f" and {len(stalled) - 1} more" if len(stalled) > 1 else "",
                limit,
                failed[stalled[0]].message,
            )
            failed = await self.checkpoint(waiting, store_patience=math.inf)
        return {full[place]: error for place, error in failed.items()}

    async def _deliver(self, cursors: Sequence[Cursor], steps: dict[int, Step]) -> list[Answer]:
        """Gets these steps answered, first replaying whatever a server turns out to lack."""
        answers = [Answer()] * len(cursors)
        backlogs: dict[int, collections.deque[Step]] = {}
        replays: collections.Counter[int] = collections.Counter()
        pending = list(steps)
        while pending:
            groups: dict[Layout, dict[int, Step]] = {}
            for index in pending:
                step = backlogs[index][0] if backlogs.get(index) else steps[index]
                groups.setdefault(step.layout, {})[index] = step
            pending = []
            for group in groups.values():
                replies = await self._send([cursors[i] for i in group], list(group.values()))
                for index, answer in zip(group, replies, strict=True):
                    replaying = bool(backlogs.get(index))
                    if answer.error is None and replaying:
                        backlogs[index].popleft()
                    elif replays[index] < _MOST_REPLAYS and (
                        (missed := _missed(cursors[index], steps[index], answer, replaying))
                        is not None
                    ):
                        replays[index] += 1
                        backlogs[index] = collections.deque(missed)
                    else:
                        answers[index] = _explained(cursors[index], steps[index], answer)
                        continue
                    pending.append(index)
        return answers

    async def _send(self, cursors: Sequence[Cursor], steps: Sequence[Step]) -> list[Answer]:
        def build(rows: list[int]) -> Fields:
            return {
                "ids": [cursors[row].id for row in rows],
                "generations": [cursors[row].generation for row in rows],
                "positions": [steps[row].position for row in rows],
                "inputs": [
                    {
                        "name": name,
                        "type": code,
                        "dims": (len(rows), *shape),
                        "data": b"".join([steps[row].data[place] for row in rows]),
                    }
                    for place, (name, code, shape) in enumerate(steps[0].layout)
                ],
            }

        most_rows = min(max(_MESSAGE_BYTES // steps[0].size(), 1), MOST_ROWS)
        return await self._router.exchange("Step", cursors, build, most_rows)


def _missed(cursor: Cursor, goal: Step, answer: Answer, replaying: bool) -> Sequence[Step] | None:
    """The kept steps that the server needs before `goal`, or None if `answer` stands."""
    if answer.error is None or answer.error.code != "OUT_OF_RANGE" or answer.position is None:
        return None
    if answer.position < goal.position:
        return cursor.kept_between(answer.position, goal.position)
    # A replay can reach a server that never lost those steps.
    return () if replaying else None


def _explained(cursor: Cursor, goal: Step, answer: Answer) -> Answer:
    if answer.error is None or answer.error.code != "OUT_OF_RANGE" or answer.position is None:
        return answer
    if answer.position >= goal.position or cursor.kept_between(answer.position, goal.position):
        return answer
    message = f"{answer.error.message}, and this client does not have the steps in between"
    return Answer(error=Error("DATA_LOSS", message))
