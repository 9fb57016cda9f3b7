"""Steps of many tasks or threads share messages, and each keeps its own fate."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gruve
from gruve._batcher import Batcher
from python.support import Digits, Image, refused

LAZY = ("--checkpoint-interval", "3600")


@pytest.fixture
def message_rows(monkeypatch):
    """The number of steps in each message that the batcher has sent."""
    sizes, exchange = [], Batcher._exchange

    async def counting(self, key, batch):
        sizes.append(len(batch.steps))
        await exchange(self, key, batch)

    monkeypatch.setattr(Batcher, "_exchange", counting)
    return sizes


def run(server, main, **options):
    async def with_client():
        async with gruve.AsyncClient(server.address, **options) as client:
            await main(client)

    asyncio.run(with_client())


def test_tasks_share_messages(start_server, digits, message_rows):
    async def main(client):
        group = await client.open_sessions("digits", 64)
        await asyncio.gather(*(Image(digits, i).step(s, range(8)) for i, s in enumerate(group)))

    run(start_server(), main)
    assert sum(message_rows) == 64 * 7
    assert len(message_rows) < 64 * 7 / 4


def test_threads_share_messages(start_server, digits, message_rows):
    together = threading.Barrier(16)

    def stream(index):
        with client.open_session("digits") as session:
            for row in range(8):
                together.wait()
                Image(digits, index).check(session.step(Image(digits, index).frame(row)), row)

    with gruve.Client(start_server().address) as client, ThreadPoolExecutor(16) as pool:
        list(pool.map(stream, range(16)))
    assert max(message_rows) > 1


def test_a_lone_step_waits_for_nothing(start_server, digits, monkeypatch):
    monkeypatch.setattr("gruve._batcher._MAX_WAIT_SECONDS", 3600)

    async def main(client):
        await asyncio.wait_for(
            Image(digits, 0).step(await client.open_session("digits"), range(8)), 60
        )

    run(start_server(), main)


def test_a_bad_step_fails_only_its_own_task(start_server, digits):
    async def main(client):
        group = await client.open_sessions("digits", 12)
        images = [Image(digits, index) for index in range(12)]
        await asyncio.gather(*(image.step(s, [0]) for image, s in zip(images, group, strict=True)))
        await (await client.attach_session("digits", group[0].id)).close()
        frames = [image.frame(1) for image in images]
        frames[1], frames[2] = frames[1] + np.nan, frames[2][..., :7]
        steps = (session.step(frame) for session, frame in zip(group, frames, strict=True))
        results = await asyncio.gather(*steps, return_exceptions=True)
        for result, cause in zip(results, ("was closed", "holds NaN", "has shape"), strict=False):
            assert cause in result.message
        for index in range(3, 12):
            images[index].check(results[index], 1)
        await asyncio.gather(*(images[i].step(group[i], range(1, 8)) for i in (1, 2)))

    run(start_server(), main)


@pytest.mark.parametrize("retries", [False, True])
@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
def test_a_session_goes_on_after_an_interrupted_step(start_server, digits, ending, retries):
    server = start_server()

    async def main(client):
        image, session = Image(digits, 0), await client.open_session("digits")
        await image.step(session, range(2))
        server.signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError if ending == "cancelled" else gruve.Error):
            await asyncio.wait_for(
                session.step(image.frame(2)), 0.05 if ending == "cancelled" else 60
            )
        server.signal(signal.SIGCONT)
        await image.step(session, range(2 if retries else 3, 8))
        assert session.position == 8

    run(server, main, timeout=0.5)


@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
def test_steps_that_are_interrupted_in_a_row_all_happen(start_server, digits, ending):
    server = start_server()

    async def main(client):
        image, session = Image(digits, 0), await client.open_session("digits")
        await image.step(session, range(2))
        server.signal(signal.SIGSTOP)
        for frame in (2, 3, 4, 4):
            with pytest.raises((TimeoutError, gruve.Error)):
                await asyncio.wait_for(
                    session.step(image.frame(frame)), 0.02 if ending == "cancelled" else 60
                )
        server.signal(signal.SIGCONT)
        await image.step(session, range(5, 8))
        assert session.position == 8

    run(server, main, timeout=0.3)


def test_an_interrupted_reset_is_completed(start_server, digits):
    server = start_server()

    async def main(client):
        image, session = Image(digits, 0), await client.open_session("digits")
        await image.step(session, range(3))
        server.signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.reset(), 0.05)
        server.signal(signal.SIGCONT)
        await image.step(session, range(8))

    run(server, main)


def test_closing_the_client_cancels_no_task(start_server, digits):
    server = start_server()

    async def main(client):
        image, session = Image(digits, 0), await client.open_session("digits")
        await image.step(session, range(2))
        server.signal(signal.SIGSTOP)
        task = asyncio.create_task(session.step(image.frame(2)))
        await asyncio.wait([task], timeout=0.05)
        await client.close()
        server.signal(signal.SIGCONT)
        with pytest.raises(gruve.Error, match="closed"):
            await task

    run(server, main)


def test_cancelling_any_task_leaves_the_others_their_answers(start_server, digits):
    async def main(client):
        for victim in range(3):
            group = await client.open_sessions("digits", 6)
            images = [Image(digits, index) for index in range(6)]
            await asyncio.gather(*(images[i].step(group[i], range(2)) for i in range(6)))
            tasks = [asyncio.create_task(images[i].step(group[i], [2])) for i in range(6)]
            for _ in range(victim + 1):
                await asyncio.sleep(0)
            tasks.pop(victim % 2).cancel()
            await asyncio.gather(*tasks)
            await asyncio.gather(*(images[i].step(group[i], range(3, 8)) for i in range(6)))

    run(start_server(), main)


def test_a_blocking_step_that_timed_out_is_completed(start_server, digits):
    server, stream = start_server(), Digits(digits)
    with gruve.Client(server.address, timeout=0.5) as client:
        group = client.open_sessions("digits", 4)
        stream.step(group, 0, 2)
        server.signal(signal.SIGSTOP)
        with refused("DEADLINE_EXCEEDED", "server"):
            group.step(stream.frames(2, 3, 4))
        server.signal(signal.SIGCONT)
        stream.step(group, 3, 8)


def test_batched_steps_are_replayed_after_a_kill(start_server, digits, tmp_path):
    server = start_server("--state", tmp_path, *LAZY)

    async def main(client):
        group = await client.open_sessions("digits", 50)
        for rows in (range(3), range(3, 6), range(6, 8)):
            await asyncio.gather(*(Image(digits, i).step(s, rows) for i, s in enumerate(group)))
            server.restart()

    run(server, main)


@pytest.mark.parametrize("action", ["open", "attach", "attach_or_open", "fork"])
def test_it_waits_for_a_restarting_server(start_server, digits, tmp_path, action):
    server, stream = start_server("--state", tmp_path), Digits(digits)
    with gruve.Client(server.address, resume_timeout=60) as client, ThreadPoolExecutor(1) as pool:
        first = client.open_session("digits", "mic")
        server.kill()
        calls = {
            "open": lambda: client.open_session("digits"),
            "attach": lambda: client.attach_session("digits", "mic"),
            "attach_or_open": lambda: client.attach_or_open_session("digits", "mic"),
            "fork": first.fork,
        }
        session = pool.submit(calls[action])
        with pytest.raises(TimeoutError):
            session.result(timeout=0.2)
        server.restart()
        stream.step(session.result(), 0, 8)
