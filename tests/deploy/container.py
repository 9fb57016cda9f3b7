"""Runs the real server as a container would, since no container engine is at hand."""

import re
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path

from pysupport.paths import BIN, ROOT
from pysupport.processes import Process, free_port

DOCKER = ROOT / "docker"
# After --drain-delay, what the server gives to its calls and to the last checkpoint.
DRAIN_SECONDS = 8 + 5
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Container(Process):
    """Takes the image's environment and the given one, with each key of `places` replaced."""

    def __init__(
        self, args: Sequence[str], env: Mapping[str, str], places: Mapping[str, str | Path]
    ) -> None:
        addresses = {f"0.0.0.0:{port}": f"127.0.0.1:{free_port()}" for port in (8000, 8001, 8002)}
        self.web_address, self.address, self.http_address = addresses.values()
        places = {**addresses, **places}
        known = re.compile("|".join(map(re.escape, places)))

        def move(text: str) -> str:
            return known.sub(lambda match: str(places[match[0]]), text)

        image = dict(re.findall(r"(GRUVE_\w+)=(\S+)", (DOCKER / "Dockerfile").read_text()))
        environment = {name: move(value) for name, value in {**image, **env}.items()}
        super().__init__([BIN / "gruve-server", *map(move, args)], environment)
        self.wait_for_log("listening on")
        if "matches no flag" in self.log:
            self.kill()
            raise AssertionError(self.log)

    def restart(self) -> None:
        self._launch()
        self.wait_for_log("listening on")

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        with _DIRECT.open(f"http://{self.http_address}/metrics") as response:
            samples = re.findall(
                rf"^{name}(?:{{.*}})? (\S+)$", response.read().decode(), re.MULTILINE
            )
        return sum(map(float, samples))

    def probe(self, path: str) -> int:
        try:
            with _DIRECT.open(f"http://{self.http_address}{path}") as response:
                return int(response.status)
        except urllib.error.HTTPError as error:
            return error.code
