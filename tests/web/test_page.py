"""The page, in a real browser. GRUVE_SCREENSHOTS names a folder for pictures of it."""

import base64
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import gruve
from audio.support import case_expected, case_file, case_input
from pysupport.paths import DIGITS, need_program
from pysupport.processes import clean_environment, wait_until
from web.support import post

DROP = """
const [card, name, encoded] = arguments;
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0))], name));
card.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
"""
# The page's policy lets a player read a blob, but not a script. So this notes each as it is made.
KEEP_BLOBS = """
const create = URL.createObjectURL;
window.blobs = {};
URL.createObjectURL = (blob) => { const url = create(blob); blobs[url] = blob; return url; };
"""
KEEP_SENT_SAMPLES = """
const send = WebSocket.prototype.send;
window.sentSamples = [];
WebSocket.prototype.send = function (data) {
  if (typeof data !== "string") sentSamples.push(...data);
  send.call(this, data);
};
"""
READ_BLOB = """
const [url, done] = arguments;
const reader = new FileReader();
reader.onload = () => done(reader.result.split(",")[1]);
reader.readAsDataURL(blobs[url]);
"""
PAINTED = """
const [canvas] = arguments;
const {data} = canvas.getContext("2d").getImageData(60, 0, canvas.width - 60, canvas.height);
return data.filter((value, index) => index % 4 === 3 && value > 0).length;
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    for flag in (
        "--headless",
        # The tests may run as root, and in a container.
        "--no-sandbox",
        "--disable-dev-shm-usage",
        # No name resolves, so the browser reaches nothing but the server.
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={case_file('gtcrn', 'input.wav').resolve()}",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(need_program("chromedriver"), env=clean_environment())
    with webdriver.Chrome(options, service) as driver:
        yield driver


class Page:
    def __init__(self, browser, server, width=1200):
        self.browser = browser
        metrics = {"width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(f"http://{server.web_address}/")
        browser.get_log("browser")
        browser.execute_script(KEEP_BLOBS)

    def card(self, name):
        def found():
            cards = self.browser.find_elements(By.TAG_NAME, "article")
            return [card for card in cards if card.accessible_name == name]

        wait_until(found, f"the card of {name}")
        return found()[0]

    def await_text(self, pattern, within=None):
        within = within or self.browser.find_element(By.TAG_NAME, "body")
        wait_until(lambda: re.search(pattern, within.text), f"the text {pattern}")
        return re.search(pattern, within.text)

    def drop(self, card, file, name="dropped"):
        self.browser.execute_script(DROP, card, name, base64.b64encode(file.read_bytes()).decode())

    def saved(self, card, name):
        url = card.find_element(By.LINK_TEXT, f"Save {name}").get_attribute("href")
        return io.BytesIO(base64.b64decode(self.browser.execute_async_script(READ_BLOB, url)))

    def check_plots(self, card):
        painted = [
            self.browser.execute_script(PAINTED, c)
            for c in card.find_elements(By.TAG_NAME, "canvas")
        ]
        assert painted and min(painted) > 100

    def check_plays(self, card, seconds):
        player = card.find_element(By.TAG_NAME, "audio")
        wait_until(lambda: player.get_property("readyState") > 0, "the player")
        assert player.get_property("duration") == pytest.approx(seconds, abs=0.01)

    def finish(self, name):
        assert self.browser.get_log("browser") == []
        if folder := os.environ.get("GRUVE_SCREENSHOTS"):
            self.browser.save_screenshot(Path(folder) / f"{name}.png")


def test_dropped_files_are_run_and_plotted(browser, server, digits, tmp_path):
    page = Page(browser, server)
    card = page.card("digits")
    assert re.search(r"version 1.*pixels float32 \[batch,time,8\].*frames", card.text, re.DOTALL)
    np.savetxt(tmp_path / "digit.csv", digits.inputs["pixels"][0], delimiter=",")
    page.drop(card, tmp_path / "digit.csv")
    shown = page.await_text(r"8 rows; in the last, #(\d) is highest at ([\d.]+)", card)
    expected = digits.expected["probabilities"][0, -1]
    assert int(shown[1]) == expected.argmax()
    assert float(shown[2]) == pytest.approx(expected.max(), abs=1e-3)
    page.check_plots(card)

    card, clean = page.card("call"), case_expected("gtcrn")["audio"][0]
    page.drop(card, case_file("gtcrn", "input.wav"), "noisy.wav")
    page.await_text("Ran noisy.wav", card)
    np.testing.assert_allclose(soundfile.read(page.saved(card, "audio.wav"))[0], clean, atol=2e-4)
    assert float(page.await_text(r"peak ([\d.]+)", card)[1]) == pytest.approx(
        abs(clean).max(), abs=2e-3
    )
    page.check_plays(card, len(clean) / 16000)
    page.check_plots(card)
    page.finish("files")

    page.drop(card, tmp_path / "digit.csv")
    page.await_text("not a whole WAV", card)


def check_is_the_microphone(sent, rate):
    """A busy browser loses samples and inserts silence, so each piece is looked for by itself."""
    played = soxr.resample(case_input("gtcrn")[0], 16000, rate).astype(float)
    size = rate // 50
    padded = 1 << len(played).bit_length()
    spectrum = np.fft.rfft(played, padded)
    sums = np.cumsum(np.concatenate([[0], played]) ** 2)
    norms = np.sqrt(sums[size:] - sums[:-size])

    def best_correlation(piece):
        products = np.fft.irfft(spectrum * np.fft.rfft(piece, padded).conj())[: len(norms)]
        return np.max(products / (norms + 1e-6)) / np.linalg.norm(piece)

    pieces = sent[: len(sent) // size * size].reshape(-1, size)
    whole = [piece for piece in pieces if np.count_nonzero(piece) > 0.9 * size]
    assert np.median([best_correlation(piece) for piece in whole[::5]]) > 0.99


def test_the_microphone_works_by_keyboard_on_a_narrow_screen(browser, server, tmp_path):
    page = Page(browser, server, width=340)
    browser.execute_script(KEEP_SENT_SAMPLES)
    card = page.card("call")
    for _ in range(3):  # The link to the API, "Choose a file", and then the microphone.
        webdriver.ActionChains(browser).send_keys(Keys.TAB).perform()
    assert browser.switch_to.active_element.text == "Start the microphone"
    webdriver.ActionChains(browser).send_keys(Keys.ENTER).perform()
    page.await_text(r"\b([4-9]|\d\d)\.\d\d s; peak", card)
    page.await_text(r"Steps a second\s+[1-9][\s\S]*Sessions\s+1\b")
    webdriver.ActionChains(browser).send_keys(Keys.SPACE).perform()
    page.await_text("Stopped listening", card)

    heard, rate = soundfile.read(page.saved(card, "audio.wav"))
    rows, highest = page.await_text(r"(\d+) rows; highest ([\d.]+)", card).groups()
    assert int(rows) == pytest.approx(len(heard) / rate / 0.032, abs=1) and float(highest) > 0.9
    sent = np.array(browser.execute_script("return sentSamples.join()").split(","), np.float32)
    check_is_the_microphone(sent, rate)
    soundfile.write(tmp_path / "sent.wav", sent, rate, "FLOAT")
    whole = soundfile.read(io.BytesIO(post(server, "call", tmp_path / "sent.wav")))[0]
    np.testing.assert_allclose(heard, whole, atol=2e-4)
    page.check_plays(card, len(heard) / rate)
    page.check_plots(card)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 340
    page.finish("narrow")


def test_names_stay_text_and_failures_show(browser, start_server, redis, tmp_path):
    name = '<img src=x onerror="alert(1)"> & 50%?'
    shutil.copy(DIGITS / "models/digits.onnx", tmp_path / f"{name}.onnx")
    (tmp_path / "<b>broken.onnx").write_text("<script>no model")
    server = start_server("--state", redis.url, models=tmp_path, web=True)
    page = Page(browser, server)
    page.drop(page.card(name), DIGITS / "data/two.csv", "<i>two")
    page.await_text(r"Ran <i>two[\s\S]*#2 is highest", page.card(name))
    page.await_text(r"Not served: .*<b>broken", page.card("<b>broken"))
    assert browser.find_elements(By.CSS_SELECTOR, "img, b, i") == []
    page.await_text("State store: up")
    redis.kill()
    with pytest.raises(gruve.Error):
        gruve.Client(server.address, resume_timeout=0).open_session(name)
    page.await_text("State store: down")
    page.finish("failures")
    server.kill()
    page.await_text("does not answer")


def test_a_token_is_asked_for_and_stays_out_of_urls(browser, start_server, models, tmp_path):
    token = "0123456789+/abcdef>?="
    (tmp_path / "tokens").write_text(f"ana {token}")
    page = Page(browser, start_server("--token-file", tmp_path / "tokens", models=models, web=True))
    page.await_text("needs a token")
    browser.find_element(By.ID, "token").send_keys(token, Keys.ENTER)
    card = page.card("silero")
    card.find_element(By.CLASS_NAME, "speak").click()
    page.await_text(r"\d+ rows", card)
    urls = browser.execute_script("return performance.getEntries().map((entry) => entry.name)")
    assert not any("0123456789" in url for url in urls)
