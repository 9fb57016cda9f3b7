import asyncio
import contextlib
import inspect
import itertools
import pickle
import signal
from collections.abc import Iterator

import numpy as np
import pytest

import gruve
from pysupport.cases import Case, case_names, load_case
from pysupport.fixtures import StartServer
from pysupport.processes import Server
from python.support import Digits, Relay, refused


@pytest.fixture
def client(digits_server: Server) -> Iterator[gruve.Client]:
    with gruve.Client(digits_server.address) as client:
        yield client
        assert client.list_sessions() == []


@pytest.fixture
def stream(digits: Case) -> Digits:
    return Digits(digits)


@pytest.mark.parametrize("name", [n for n in case_names() if n.startswith(("real", "torch", "ab"))])
def test_a_case_streams_in_uneven_chunks(cases_server: Server, name: str) -> None:
    case = load_case(name)
    with gruve.Client(cases_server.address) as client:
        info = client.describe_model(name)
        if not case.time_axes:
            assert info.streams or info.why_not_streaming
            return
        state = {key: value for key, value in case.inputs.items() if info.inputs[key].is_state}
        timed = {key: axis for key, axis in case.time_axes.items() if key in case.inputs}
        frames = min(case.inputs[key].shape[axis] for key, axis in timed.items())
        replies = []
        with client.open_session(name, state=state) as session:
            for start, stop in itertools.pairwise([0, 1, 3, frames]):
                inputs = {key: value for key, value in case.inputs.items() if key not in state}
                for key, axis in timed.items():
                    inputs[key] = inputs[key].take(range(start, stop), axis)
                replies.append(session.step(inputs))
            assert session.position == frames
    axes = {key: axis for key, axis in case.time_axes.items() if key in case.expected}
    joined = {key: np.concatenate([r[key] for r in replies], axis) for key, axis in axes.items()}
    case.check(joined, streamed=True)


def test_state_is_read_set_reset_and_forked(client: gruve.Client, stream: Digits) -> None:
    with client.open_session("digits", "küche 1") as session:
        stream.step(session, 0, 3)
        assert session.step(stream.frames(0, 0)) == {}
        state = session.get_state()
        with session.fork() as fork:
            stream.step(fork, 3, 8)
        with client.open_session("digits", state=state) as other:
            stream.step(other, 3, 8)
        session.reset()
        stream.step(session, 0, 5)
        session.set_state({name: array.tolist() for name, array in state.items()})
        stream.step(session, 3, 8)
        assert session.position == 5
    with refused("FAILED_PRECONDITION", "küche 1.* closed"):
        session.step(stream.frames(0, 1))


def test_a_session_left_open_is_continued(client: gruve.Client, stream: Digits) -> None:
    with client.open_session("digits", "mic", keep_open=True) as first:
        stream.step(first, 0, 2)
    assert [(info.id, info.position) for info in client.list_sessions("digits")] == [("mic", 2)]
    with client.attach_session("digits", "mic") as second:
        stream.step(second, 2, 5)
    with refused("OUT_OF_RANGE", "is at position 5"):
        first.step(stream.frames(2, 3))
    first.sync()
    stream.step(first, 5, 8)
    first.close()
    second.close()


def test_a_session_outlives_its_model(start_server: StartServer, stream: Digits) -> None:
    with gruve.Client(start_server().address) as client:
        stream.step(client.open_session("digits", "mic"), 0, 4)
        client.unload_model("digits")
        stream.step(client.attach_session("digits", "mic"), 4, 8)


def test_an_exception_leaves_its_block_and_closes_the_session(client: gruve.Client) -> None:
    with pytest.raises(KeyError), client.open_session("digits"):
        raise KeyError


def test_a_group_steps_in_one_call(client: gruve.Client, stream: Digits) -> None:
    with client.open_sessions("digits", 300) as group:
        stream.step(group, 0, 4)
        stream.step(gruve.SessionGroup(group[:7]), 4, 6)
        stream.step(group[0], 6, 8)
        with refused("INVALID_ARGUMENT", "expected a first axis of 300"):
            group.step(stream.frames(4, 5, 299))
        with refused("INVALID_ARGUMENT", "twice"):
            gruve.SessionGroup([group[1], group[1]])


def test_a_group_larger_than_a_message_keeps_its_order(client: gruve.Client, digits: Case) -> None:
    images = np.arange(4500) % 299
    with client.open_sessions("digits", len(images)) as group:
        outputs = group.step(digits.inputs["pixels"][images, None, :1])
    expected = digits.expected["probabilities"][images, None, :1]
    np.testing.assert_allclose(outputs["probabilities"], expected, digits.rtol, digits.atol)


def test_a_bad_row_fails_alone(client: gruve.Client, stream: Digits) -> None:
    with client.open_sessions("digits", ["a", "b", "c"]) as group:
        frames = stream.frames(0, 1, 3).copy()
        frames[2] = np.nan
        with pytest.raises(gruve.GroupError, match=r'"c".*NaN') as caught:
            group.step(frames)
        assert list(caught.value.errors) == [2]
        assert (caught.value.code, caught.value.errors[2].code) == ("PARTIAL", "INVALID_ARGUMENT")
        stream.check({name: rows[:2] for name, rows in caught.value.outputs.items()}, 0, 1)
        assert [session.position for session in group] == [1, 1, 0]


def test_an_id_that_is_far_too_long_is_refused_as_such(client: gruve.Client) -> None:
    with refused("INVALID_ARGUMENT", "128"):
        client.open_session("digits", "x" * 20_000)


def test_sessions_open_all_or_none(client: gruve.Client) -> None:
    with client.open_session("digits", "taken"), refused("ALREADY_EXISTS", "taken"):
        client.open_sessions("digits", [*map(str, range(4096)), "taken"])
    with refused("INVALID_ARGUMENT", "a list of ids"):
        client.open_sessions("digits", "abc")
    with refused("INVALID_ARGUMENT", "id is 0, expected a str"):
        client.open_sessions("digits", range(3))  # type: ignore[arg-type]


def test_a_lost_reply_is_asked_for_again(start_server: StartServer, stream: Digits) -> None:
    with (
        contextlib.closing(Relay(start_server())) as relay,
        gruve.Client(relay.address) as client,
        client.open_sessions("digits", 5) as group,
    ):
        for frame in range(0, 8, 2):
            relay.lose_next_reply()
            stream.step(group, frame, frame + 2)
        relay.lose_next_reply()
    assert relay.lost == 5


def test_a_restart_without_a_store_is_an_error(start_server: StartServer, stream: Digits) -> None:
    server = start_server()
    with gruve.Client(server.address) as client, client.open_session("digits") as session:
        stream.step(session, 0, 2)
        server.restart()
        with refused("NOT_FOUND", session.id):
            session.step(stream.frames(2, 3))


def test_a_step_that_timed_out_can_be_repeated(start_server: StartServer, stream: Digits) -> None:
    server = start_server()
    with gruve.Client(server.address, timeout=3) as client:
        session = client.open_session("digits")
        server.signal(signal.SIGSTOP)
        with refused("DEADLINE_EXCEEDED", server.address):
            session.step(stream.frames(0, 1))
        server.signal(signal.SIGCONT)
        stream.step(session, 0, 8)


def test_asyncio_runs_calls_at_once(digits_server: Server, digits: Case, stream: Digits) -> None:
    async def listen(client: gruve.AsyncClient) -> None:
        async with await client.open_session("digits") as session:
            for frame in range(8):
                stream.check(await session.step(stream.frames(frame, frame + 1)), frame, frame + 1)

    async def main() -> None:
        async with gruve.AsyncClient(digits_server.address) as client:
            digits.check(await client.infer("digits", digits.inputs))
            await asyncio.gather(*(listen(client) for _ in range(10)))
            async with await client.open_sessions("digits", 9) as group:
                step = asyncio.create_task(group.step(stream.frames(0, 2, 9)))
                await asyncio.sleep(0)
                with refused("FAILED_PRECONDITION", "in use by another call"):
                    await group[3].reset()
                step.cancel()
                await asyncio.wait([step])
                stream.check(await group.step(stream.frames(0, 2, 9)), 0, 2)
                stream.check(await group.step(stream.frames(2, 8, 9)), 2, 8)
            assert await client.list_sessions() == []

    asyncio.run(main())


@pytest.mark.parametrize("name", ["Client", "Session", "SessionGroup"])
def test_both_clients_have_the_same_methods(name: str) -> None:
    def methods(kind: type) -> dict[str, object]:
        found = inspect.getmembers(kind, inspect.isfunction)
        return {key: inspect.signature(value).parameters for key, value in found if key[0] != "_"}

    assert methods(getattr(gruve, name)) == methods(getattr(gruve, f"Async{name}"))


def test_errors_have_the_servers_reason(digits_server: Server) -> None:
    frames = np.zeros((1, 1, 1, 8), np.float32)
    with gruve.Client(digits_server.address) as client:
        group = client.open_sessions("digits", 1)
        group.close()
        with pytest.raises(gruve.Error) as in_row:
            group[0].step(frames[0])
        with pytest.raises(gruve.GroupError) as in_group:
            group.step(frames)
        with pytest.raises(gruve.Error) as in_trailer:
            group[0].reset()
        with pytest.raises(gruve.Error) as without:
            client.describe_model("absent")

    async def attach() -> None:
        async with gruve.AsyncClient(digits_server.address) as client:
            await client.attach_session("digits", group[0].id)

    with pytest.raises(gruve.Error) as in_asyncio:
        asyncio.run(attach())
    for caught in (in_row, in_group, in_trailer, in_asyncio):
        assert caught.value.reason == "SESSION_CLOSED"
        assert pickle.loads(pickle.dumps(caught.value)).reason == "SESSION_CLOSED"
    assert without.value.reason == ""
