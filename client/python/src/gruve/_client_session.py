"""The client's record of one session, with its replay buffer."""

import collections
import copy
import time
from collections.abc import Sequence
from typing import NamedTuple

from gruve._errors import quoted
from gruve._messages import Fields
from gruve._tensors import Converter

# Each input's name, type and shape, without the axis of rows. Equal layouts can share a message.
Layout = tuple[tuple[str, int, tuple[int, ...]], ...]

# The approximate memory that a kept step takes besides its inputs.
_OVERHEAD_BYTES = 256


class Step(NamedTuple):
    position: int
    layout: Layout
    # A copy of each input, since the caller may fill its arrays again.
    data: tuple[bytes, ...]
    finishes: bool

    def size(self) -> int:
        return _OVERHEAD_BYTES + sum(map(len, self.data))


class ClientSession:
    """Only the call that has set `busy` may change a session."""

    def __init__(self, model: str, session_id: str, converter: Converter, keep_open: bool) -> None:
        self.model = model
        self.id = session_id
        self.converter = converter
        self.keep_open = keep_open
        # The server that last answered for it.
        self.address: str | None = None
        # When it last looked for a better server.
        self.placed_at = time.monotonic()
        # The process that last answered a step, since a proxy's address stands for several.
        self.replica = 0
        # Whether it is in a state store. Only then are steps buffered.
        self.stored = False
        self.busy = False
        self.closed = False
        self.used_at = 0.0
        # A reset or a change of state that was interrupted: its method and its fields.
        self.unanswered_restart: tuple[str, Fields] | None = None
        # Steps that were interrupted while they waited for an earlier call. Their positions are 0.
        self.unsent: list[Step] = []
        self.restart(0, 0)

    def restart(self, generation: int, position: int) -> None:
        self.generation = generation
        self.position = position
        self.durable_position = position
        # The steps that are not yet durable, oldest first.
        self.kept: collections.deque[Step] = collections.deque()
        self.kept_bytes = 0
        # The newest step of a stored session, durable or not. Resending it triggers a replay if
        # the server is behind, and otherwise changes nothing.
        self.last: Step | None = None
        # A step that was interrupted, and that the server may or may not have taken.
        self.unanswered: Step | None = None

    @property
    def is_unsaved(self) -> bool:
        """Whether some steps are not yet durable, even if another client took them."""
        return self.stored and self.durable_position < self.position

    @property
    def is_interrupted(self) -> bool:
        return bool(self.unanswered or self.unanswered_restart or self.unsent)

    def snapshot(self) -> "ClientSession":
        """Returns a copy that can be checkpointed while an unfinished call uses this one."""
        other = copy.copy(self)
        other.kept = self.kept.copy()
        other.busy = False
        return other

    def keep(self, step: Step) -> None:
        self.last = step
        self.kept.append(step)
        self.kept_bytes += step.size()

    def mark_durable(self, durable_position: int) -> None:
        self.durable_position = max(self.durable_position, durable_position)
        while self.kept and self.kept[0].position < durable_position:
            self.kept_bytes -= self.kept.popleft().size()

    def steps_between(self, start: int, end: int) -> Sequence[Step] | None:
        """Returns the steps that lead from one position to the other, or None if they are gone.

        The step before them comes first, if it is kept. The server accepts it as a repeat, unless
        another client has brought the session to `start` by other inputs.
        """
        steps = [step for step in self.kept if step.position < end]
        first = next((i for i, step in enumerate(steps) if step.position == start), None)
        return None if first is None else steps[max(first - 1, 0) :]

    def __str__(self) -> str:
        return f"session {quoted(self.id)} of model {quoted(self.model)}"


def step_fields(sessions: Sequence[ClientSession], steps: Sequence[Step]) -> Fields:
    """Returns a StepRequest without its model, for steps of one layout."""
    return {
        "ids": [session.id for session in sessions],
        "generations": [session.generation for session in sessions],
        "positions": [step.position for step in steps],
        "finish": steps[0].finishes,
        "accepts_frame_counts": True,
        "inputs": [
            {
                "name": name,
                "type": code,
                "dims": (len(steps), *shape),
                "data": b"".join([step.data[place] for step in steps]),
            }
            for place, (name, code, shape) in enumerate(steps[0].layout)
        ],
    }
