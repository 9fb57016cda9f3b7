"""Makes steps happen exactly once: keeps each until it is durable, and replays lost ones."""

import collections
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gruve._batcher import Batcher, Row
from gruve._client_session import ClientSession, Layout, Step, step_fields
from gruve._errors import Error, Errors, invalid, quoted, raise_first
from gruve._messages import Fields
from gruve._rebalancer import Rebalancer
from gruve._router import CONNECTION_CODES, MAX_ROWS, Answer, Router, after_lost_answer
from gruve._tensors import TYPE_CODES, Arrays, decode_rows, decode_step

_log = logging.getLogger("gruve")

_MESSAGE_BYTES = 16 << 20
# One call replays at most this often. More would mean that two clients are stepping the session.
_MAX_REPLAYS = 16
# A session that is dropped but never closed is forgotten after the server's default idle timeout.
_FORGET_SECONDS = 600.0
# These would meet any attempt at the same step.
_REFUSAL_CODES = (
    "INVALID_ARGUMENT",
    "OUT_OF_RANGE",
    "NOT_FOUND",
    "ABORTED",
    "FAILED_PRECONDITION",
    "DATA_LOSS",
)
# After these, a call may or may not have reached the server.
_INTERRUPTION_CODES = (*CONNECTION_CODES, "DEADLINE_EXCEEDED")


def errors_of(answers: Sequence[Answer]) -> Errors:
    return {index: answer.error for index, answer in enumerate(answers) if answer.error}


def has_ended(error: Error) -> bool:
    """Returns whether the session has ended, or is no longer the one that this client stepped."""
    if error.code == "FAILED_PRECONDITION":
        return error.reason != "RECORD_UNUSABLE"
    return error.code in ("NOT_FOUND", "ABORTED")


def _note_failure(session: ClientSession, error: Error, earlier: Step | None) -> Error:
    """Returns `error`. `earlier` is the same step, if an earlier attempt was interrupted."""
    if error.code in _REFUSAL_CODES:
        session.unanswered = None
    elif error.code not in _INTERRUPTION_CODES:
        session.unanswered = earlier
    return error


def _must_wait(session: ClientSession, step: Step) -> bool:
    """Returns whether an interrupted call comes before `step`, which is not its retry."""
    if session.unanswered_restart or session.unsent:
        return True
    return session.unanswered not in (None, step)


def _make_step(session: ClientSession, inputs: Arrays, finishes: bool) -> Step:
    # Sort by name, so that a repeat is the same step however its dict was ordered.
    arrays = sorted(inputs.items())
    layout = tuple([(name, TYPE_CODES[array.dtype], array.shape) for name, array in arrays])
    return Step(session.position, layout, tuple([a.tobytes() for _, a in arrays]), finishes)


def check_rows(sessions: Sequence[ClientSession], inputs: Arrays) -> None:
    for name, array in inputs.items():
        if array.shape[:1] != (len(sessions),):
            raise invalid(
                f"input {quoted(name)} has shape {list(array.shape)}, expected a first axis of "
                f"{len(sessions)}, with one row per session"
            )


def _split_rows(sessions: Sequence[ClientSession], inputs: Arrays, finishes: bool) -> list[Step]:
    check_rows(sessions, inputs)
    arrays = dict(sorted(inputs.items()))
    layout = tuple((name, TYPE_CODES[a.dtype], a.shape[1:]) for name, a in arrays.items())
    return [
        Step(
            session.position,
            layout,
            tuple([array[row].tobytes() for array in arrays.values()]),
            finishes,
        )
        for row, session in enumerate(sessions)
    ]


def _row_shapes(outputs: Arrays) -> dict[str, object]:
    return {name: "varying" if a.dtype == object else a.shape[1:] for name, a in outputs.items()}


def _join_rows(
    sessions: Sequence[ClientSession], answers: Sequence[Answer], errors: Errors
) -> Arrays:
    """Gathers outputs from the responses. A row of another shape is added to `errors`."""
    responses: dict[int, list[int]] = {}
    for index, answer in enumerate(answers):
        if index not in errors:
            responses.setdefault(id(answer.response), []).append(index)
    outputs: Arrays = {}
    for indexes in responses.values():
        arrays = decode_step(answers[indexes[0]].response)
        if len(indexes) == len(answers):
            return arrays
        if not outputs:
            for name, array in arrays.items():
                outputs[name] = np.full(
                    (len(answers), *array.shape[1:]),
                    None if array.dtype == object else 0,
                    array.dtype,
                )
        shapes = [_row_shapes(arrays), _row_shapes(outputs)]
        if shapes[0] != shapes[1]:
            for index in indexes:
                errors[index] = Error(
                    "FAILED_PRECONDITION",
                    f"the outputs of {sessions[index]} are {shapes[0]} and those of the group are "
                    f"{shapes[1]}, since they run different versions of the model; send the same "
                    "step again for this session, outside this group",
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
        self._batcher = Batcher(router)
        self._rebalancer = Rebalancer(router, lambda some: self.checkpoint(some, store_window=0))
        # The sessions that may have unsaved steps, even if the user has dropped them.
        self._unsaved: set[ClientSession] = set()
        self._prune_at = 1024

    def unsaved(self) -> list[ClientSession]:
        return [session for session in self._unsaved.copy() if session.is_unsaved]

    def adopt(self, session: ClientSession, info: Any) -> None:
        """Takes the generation and the positions from a SessionInfo."""
        session.restart(info.generation, info.position)
        session.stored = info.HasField("durable_position")
        session.durable_position = info.durable_position
        if session.is_unsaved:
            session.used_at = time.monotonic()
            self._unsaved.add(session)

    def forget(self, session: ClientSession) -> None:
        session.restart(session.generation, session.position)
        self._unsaved.discard(session)

    async def step(self, session: ClientSession, inputs: Arrays, finishes: bool) -> Arrays:
        """Takes a step that may share its message with those of other calls."""
        step = _make_step(session, inputs, finishes)
        if _must_wait(session, step):
            raise_first(await self._wait_turn([session], {0: step}))
            step = step._replace(position=session.position)
        earlier, session.unanswered = session.unanswered, step
        if self._is_full(session, step.size()):
            for error in (await self._make_room([session], step.size())).values():
                raise _note_failure(session, error, earlier)
        if self._rebalancer.may_move and not earlier:
            await self._rebalancer.move_some([session])
        result = await self._batcher.send(session, step)
        if isinstance(result, Row):
            self._note_answer(session, step, result.response, result.row)
            return result.outputs
        if result is not None and result.code == "DEADLINE_EXCEEDED":
            raise result
        # Sent alone, the step gets its own error, or is replayed, or moves to another replica.
        (answer,) = await self._deliver([session], {0: step})
        if result is not None and result.code in CONNECTION_CODES:
            answer = after_lost_answer(answer)
        if answer.error:
            raise _note_failure(session, answer.error, earlier)
        self._note_answer(session, step, answer.response, answer.row)
        return decode_rows(answer.response, 1)[0]

    async def step_rows(
        self, sessions: Sequence[ClientSession], inputs: Arrays, finishes: bool
    ) -> tuple[Arrays, Errors]:
        """`inputs` and the outputs have a row for each session."""
        steps = _split_rows(sessions, inputs, finishes)
        waiting = {i: step for i, step in enumerate(steps) if _must_wait(sessions[i], step)}
        errors = await self._wait_turn(sessions, waiting) if waiting else {}
        for index in waiting:
            steps[index] = steps[index]._replace(position=sessions[index].position)
        earlier = {i: session.unanswered for i, session in enumerate(sessions) if i not in errors}
        for index in earlier:
            sessions[index].unanswered = steps[index]
        errors = await self._make_room(sessions, steps[0].size()) | errors
        if self._rebalancer.may_move:
            await self._rebalancer.move_some(
                [sessions[i] for i, step in earlier.items() if not step and i not in errors]
            )
        answers = await self._deliver(sessions, {i: steps[i] for i in earlier if i not in errors})
        errors |= errors_of(answers)
        for index in errors.keys() & earlier.keys():
            _note_failure(sessions[index], errors[index], earlier[index])
        # Join first, so that the step of a row with mismatched outputs stays unanswered.
        outputs = _join_rows(sessions, answers, errors)
        for index, (response, row, _, _) in enumerate(answers):
            if index not in errors:
                self._note_answer(sessions[index], steps[index], response, row)
        return outputs, errors

    async def _wait_turn(self, sessions: Sequence[ClientSession], steps: dict[int, Step]) -> Errors:
        """Completes the calls before each step. If it is interrupted, the step joins those."""
        errors: Errors = {}
        for index, step in steps.items():
            session, unsent = sessions[index], step._replace(position=0)
            if session.unsent[-1:] == [unsent]:
                continue
            if sum(each.size() for each in session.unsent) < self._router.settings.replay_bytes:
                session.unsent.append(unsent)
            else:
                message = f"{session} has too many interrupted steps, so this one was not taken"
                errors[index] = Error("RESOURCE_EXHAUSTED", message)
        failed = await self._complete(sessions, {i: 0 if i in errors else 1 for i in steps})
        for index in steps.keys() - errors.keys():
            if index not in failed or failed[index].code not in _INTERRUPTION_CODES:
                sessions[index].unsent.pop()
        # A step that found no room has some now, if the earlier ones were completed.
        return failed | {index: errors[index] for index in errors.keys() & failed.keys()}

    async def send_unanswered(self, sessions: Sequence[ClientSession]) -> Errors:
        """Completes each interrupted call, and drops its outputs.

        Whether the server had taken it then makes no difference. Returns an error for each session
        that still has one.
        """
        interrupted = [index for index, session in enumerate(sessions) if session.is_interrupted]
        return await self._complete(sessions, dict.fromkeys(interrupted, 0))

    async def _complete(self, sessions: Sequence[ClientSession], left: dict[int, int]) -> Errors:
        """`left` has the sessions' indexes, and how many of their newest unsent steps to leave."""
        errors: Errors = {}
        for index in left:
            try:
                await self.send_restart(sessions[index])
            except Error as error:
                if sessions[index].unanswered_restart:
                    errors[index] = error
        while True:
            steps: dict[int, Step] = {}
            for index in left.keys() - errors.keys():
                session = sessions[index]
                if not session.unanswered and len(session.unsent) > left[index]:
                    session.unanswered = session.unsent.pop(0)._replace(position=session.position)
                if session.unanswered:
                    steps[index] = session.unanswered
            if not steps:
                return errors
            answers = await self._deliver(sessions, steps)
            for index, step in steps.items():
                response, row, failure, _ = answers[index]
                if not failure:
                    self._note_answer(sessions[index], step, response, row)
                    continue
                _note_failure(sessions[index], failure, step)
                if sessions[index].unanswered:
                    errors[index] = failure

    async def send_restart(self, session: ClientSession) -> None:
        """Sends the session's unanswered restart, if any, and adopts its new position."""
        if not session.unanswered_restart:
            return
        method, fields = session.unanswered_restart
        try:
            info = await self._router.ask(method, session, fields)
        except Error as error:
            if error.code not in _INTERRUPTION_CODES:
                session.unanswered_restart = None
            raise
        session.unanswered_restart = None
        if (info.generation, info.position) != (session.generation, session.position):
            self.adopt(session, info)

    def _note_answer(self, session: ClientSession, step: Step, response: Any, row: int) -> None:
        session.unanswered = None
        session.position = response.positions[row]
        session.replica = response.replica
        if not (session.stored and response.durable_positions and session.position > step.position):
            return
        session.keep(step)
        session.mark_durable(response.durable_positions[row])
        session.used_at = now = time.monotonic()
        self._unsaved.add(session)
        if len(self._unsaved) > self._prune_at:
            self._unsaved -= {c for c in self._unsaved.copy() if c.used_at < now - _FORGET_SECONDS}
            self._prune_at = max(2 * len(self._unsaved), 1024)

    async def catch_up(self, sessions: Sequence[ClientSession]) -> Errors:
        """Brings each session's server to the client's position."""
        last = {index: session.last for index, session in enumerate(sessions) if session.last}
        return errors_of(await self._deliver(sessions, last))

    async def checkpoint(
        self, sessions: Sequence[ClientSession], store_window: float | None = None
    ) -> Errors:
        """Returns once every step that was answered is durable."""
        errors: Errors = {}
        for _ in range(_MAX_REPLAYS):
            indexes = [i for i, c in enumerate(sessions) if c.is_unsaved and i not in errors]
            if not indexes:
                return errors
            waiting = [sessions[index] for index in indexes]
            answers = await self._router.exchange(
                "CheckpointSessions", waiting, store_window=store_window
            )
            behind = []
            for index, session, answer in zip(indexes, waiting, answers, strict=True):
                if answer.error:
                    errors[index] = answer.error
                    continue
                same = answer.response.generations[answer.row] == session.generation
                # A server that is behind may have got there by another client's steps.
                if same and answer.response.durable_positions[answer.row] >= session.position:
                    session.mark_durable(session.position)
                if session.kept:
                    behind.append(index)
                elif session.is_unsaved:
                    errors[index] = Error(
                        "DATA_LOSS" if same else "ABORTED",
                        f"{session} is no longer at position {session.position}",
                    )
            for place, error in (await self.catch_up([sessions[i] for i in behind])).items():
                errors[behind[place]] = error
        for index, session in enumerate(sessions):
            if session.kept:
                message = f"{session} is still not durable after {_MAX_REPLAYS} replays"
                errors.setdefault(index, Error("UNAVAILABLE", message))
        return errors

    async def save_all(self, sessions: Sequence[ClientSession]) -> dict[ClientSession, Error]:
        """Checkpoints sessions of any models. Returns the errors of those that have not ended."""
        by_model: dict[str, list[ClientSession]] = {}
        for session in sessions:
            by_model.setdefault(session.model, []).append(session)
        return {
            group[index]: error
            for group in by_model.values()
            for index, error in (await self.checkpoint(group)).items()
            if not has_ended(error)
        }

    def _is_full(self, session: ClientSession, size: int) -> bool:
        return bool(session.kept) and session.kept_bytes + size > self._router.settings.replay_bytes

    async def _make_room(self, sessions: Sequence[ClientSession], size: int) -> Errors:
        """Checkpoints each session whose replay buffer has no room for `size` more bytes."""
        full = [index for index, session in enumerate(sessions) if self._is_full(session, size)]
        waiting = [sessions[index] for index in full]
        failed = await self.checkpoint(waiting, store_window=0) if waiting else {}
        stalled = [place for place, error in failed.items() if error.code == "UNAVAILABLE"]
        if stalled:
            _log.warning(
                "%s%s: the replay buffer of %d bytes is full, so steps wait: %s",
                waiting[stalled[0]],
                f" and {len(stalled) - 1} more" if len(stalled) > 1 else "",
                self._router.settings.replay_bytes,
                failed[stalled[0]].message,
            )
            failed = await self.checkpoint(waiting, store_window=math.inf)
        return {full[place]: error for place, error in failed.items()}

    async def _deliver(
        self, sessions: Sequence[ClientSession], steps: dict[int, Step]
    ) -> list[Answer]:
        """Sends the steps, and replays any earlier ones that a server lacks."""
        answers = [Answer()] * len(sessions)
        backlogs: dict[int, collections.deque[Step]] = {}
        replays: collections.Counter[int] = collections.Counter()
        pending = list(steps)
        while pending:
            groups: dict[tuple[Layout, bool], dict[int, Step]] = {}
            for index in pending:
                step = backlogs[index][0] if backlogs.get(index) else steps[index]
                groups.setdefault((step.layout, step.finishes), {})[index] = step
            pending = []
            for group in groups.values():
                replies = await self._send([sessions[i] for i in group], list(group.values()))
                for index, answer in zip(group, replies, strict=True):
                    replaying = bool(backlogs.get(index))
                    if answer.error is None and replaying:
                        backlogs[index].popleft()
                    elif replays[index] < _MAX_REPLAYS and (
                        (
                            missed := _steps_to_replay(
                                sessions[index], steps[index], answer, replaying
                            )
                        )
                        is not None
                    ):
                        replays[index] += 1
                        backlogs[index] = collections.deque(missed)
                    else:
                        answers[index] = _check_data_loss(sessions[index], steps[index], answer)
                        continue
                    pending.append(index)
        return answers

    async def _send(self, sessions: Sequence[ClientSession], steps: Sequence[Step]) -> list[Answer]:
        def build(rows: list[int]) -> Fields:
            return step_fields([sessions[row] for row in rows], [steps[row] for row in rows])

        max_rows = min(max(_MESSAGE_BYTES // steps[0].size(), 1), MAX_ROWS)
        return await self._router.exchange("Step", sessions, build, max_rows)


def _steps_to_replay(
    session: ClientSession, goal: Step, answer: Answer, replaying: bool
) -> Sequence[Step] | None:
    """Returns the kept steps that the server needs before `goal`, or None if `answer` is final."""
    if answer.error is None or answer.error.code != "OUT_OF_RANGE" or answer.position is None:
        return None
    if answer.position < goal.position:
        return session.steps_between(answer.position, goal.position)
    # A replay can reach a server that never lost those steps.
    return () if replaying else None


def _check_data_loss(session: ClientSession, goal: Step, answer: Answer) -> Answer:
    """Turns OUT_OF_RANGE into DATA_LOSS if the server lacks steps that were not kept."""
    if answer.error is None or answer.error.code != "OUT_OF_RANGE" or answer.position is None:
        return answer
    if answer.position >= goal.position or session.steps_between(answer.position, goal.position):
        return answer
    message = f"{answer.error.message}, and this client does not have the steps in between"
    return Answer(error=Error("DATA_LOSS", message))
