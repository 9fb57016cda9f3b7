"""A throwaway certificate authority, made with the openssl command."""

import subprocess
from pathlib import Path

from pysupport.paths import need_program

LEAF = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]


class Certificates:
    """PEM files in `folder`. The server's names are localhost and 127.0.0.1."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca, _ = self._make("ca")
        names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
        self.server_cert, self.server_key = self._make("server", *LEAF, "-addext", names)
        self.client_cert, self.client_key = self._make("client", *LEAF)
        # Signed by itself, so wrong both as an authority and as a client.
        self.stranger_cert, self.stranger_key = self._make("stranger")

    def issue(self, name: str, subject: str, alternative_names: str = "") -> tuple[Path, Path]:
        """Makes a client's certificate and key. `subject` is such as "/O=Acme/CN=ana"."""
        names = ["-addext", f"subjectAltName={alternative_names}"] if alternative_names else []
        return self._make(name, *LEAF, *names, subject=subject)

    def _make(self, name: str, *options: str, subject: str = "") -> tuple[Path, Path]:
        command = [need_program("openssl"), "req", "-x509", "-nodes", "-days", "2"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-subj", subject or f"/CN={name}"]
        command += ["-out", f"{name}.pem", "-keyout", f"{name}.key", *options]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        return self.folder / f"{name}.pem", self.folder / f"{name}.key"

    def server_flags(self, mutual: bool = False) -> list[str | Path]:
        flags: list[str | Path] = ["--tls-cert", self.server_cert, "--tls-key", self.server_key]
        return [*flags, "--tls-client-ca", self.ca] if mutual else flags
