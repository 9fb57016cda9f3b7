"""Runs docs/forecasting.md, and compares what it writes with Keras."""

import contextlib
import subprocess
import sys

import numpy as np

from docs.pages import read_blocks
from docs.sandbox import Sandbox
from pysupport.paths import ROOT

KERAS_ANSWERS = """
import keras, numpy as np

model = keras.saving.load_model("load.keras")
history = list(np.loadtxt("history.csv", delimiter=",", skiprows=1, usecols=1))
answer = lambda hours: model(np.array(hours, "float32")[None, :, None]).numpy().item()
answers = [answer(history[hour : hour + 24]) for hour in range(25)]
for _ in range(24):
    history.append(answer(history[-24:]))
np.savez("keras.npz", answers=answers, tomorrow=history[-24:])
"""


def test_the_walk_through_gives_the_forecast_of_keras(tmp_path, certificates, monkeypatch):
    with contextlib.ExitStack() as stack:
        sandbox = Sandbox(tmp_path, certificates, monkeypatch, stack)
        for block in read_blocks(ROOT / "docs/forecasting.md"):
            if block.language == "python":
                # Keras stays out of this process, where other tests may have imported PyTorch.
                subprocess.run([sys.executable, "-c", block.code], check=True)
            else:
                sandbox.run(block)
        subprocess.run([sys.executable, "-c", KERAS_ANSWERS], check=True)

    expected = np.load(tmp_path / "keras.npz")
    answers = np.loadtxt(tmp_path / "answers.csv", str, delimiter=",")
    times = np.loadtxt(tmp_path / "history.csv", str, delimiter=",", skiprows=1)[:, 0]
    assert list(answers[:, 0]) == list(times[23:])
    np.testing.assert_allclose(answers[:, 1].astype(float), expected["answers"], atol=2e-5)
    tomorrow = np.loadtxt(tmp_path / "tomorrow.csv")
    np.testing.assert_allclose(tomorrow, expected["tomorrow"], atol=2e-4)
    # The history ends at midnight, so the model has learnt if its forecast is a day of the sine.
    np.testing.assert_allclose(tomorrow, np.sin(2 * np.pi * np.arange(24) / 24), atol=0.3)
