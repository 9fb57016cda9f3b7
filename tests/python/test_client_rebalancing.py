"""Long-lived sessions move to a replica that starts later."""

import re
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import gruve
from gruve._replicas import score
from pysupport.fixtures import StartServer
from pysupport.processes import Redis, Server


def takeovers(server: Server) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{server.http_address}/metrics") as response:
        (count,) = re.findall(r"^gruve_store_loads_total (\d+)", response.read().decode(), re.M)
    return int(count)


@pytest.mark.parametrize(("grouped", "shared"), [(False, True), (True, True), (True, False)])
def test_sessions_move_to_a_new_replica_of_the_same_store(
    start_server: StartServer, redis: Redis, tmp_path: Path, grouped: bool, shared: bool, caplog
) -> None:
    first = start_server("--state", redis.url, http=True)
    second = start_server("--state", redis.url if shared else tmp_path, http=True)
    second.kill()
    random, inputs, outputs, counts = np.random.default_rng(1), [], [], [0]
    with gruve.Client([first.address, second.address]) as client:
        group = client.open_sessions("digits", 60)
        share = sum(
            score(second.address, "digits", s.id) > score(first.address, "digits", s.id)
            for s in group
        )
        second.restart()
        warning = f"do not move to {second.address}"
        while counts[-1] < share if shared else len(inputs) < 150 or warning not in caplog.text:
            assert len(inputs) < 2000
            inputs.append(x := random.random((60, 1, 1, 8), np.float32))
            if grouped:
                outputs.append(group.step(x)["probabilities"])
            else:
                rows = [s.step(row)["probabilities"] for s, row in zip(group, x, strict=True)]
                outputs.append(np.stack(rows))
            counts.append(takeovers(second))
            time.sleep(0.02)

        assert (takeovers(first), takeovers(second)) == (0, share if shared else 0)
        assert not grouped or np.diff(counts).max() <= 8
        assert shared or caplog.text.count(warning) == 1
        whole = client.open_sessions("digits", 60).step(np.concatenate(inputs, 2))
        np.testing.assert_array_equal(np.concatenate(outputs, 2), whole["probabilities"])
