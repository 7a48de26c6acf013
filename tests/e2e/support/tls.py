"""A certificate authority for one test session."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple


class Certificate(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """`file` is the certificate to trust. `server` is valid for localhost and 127.0.0.1."""

    def __init__(self, folder):
        self._folder = folder
        self._own = self._make("rowcall-test-ca", "-addext", "keyUsage=critical,keyCertSign")
        self.file = self._own.cert
        self.server = self.issue("localhost", "DNS:localhost,IP:127.0.0.1")

    def _make(self, name, *options):
        made = Certificate(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
        command += ["-subj", f"/CN={name}", "-out", made.cert, "-keyout", made.key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return made

    def issue(self, name, alternative_names=None):
        """A certificate for a server or a client of that common name."""
        signer = ["-CA", self._own.cert, "-CAkey", self._own.key]
        names = f"subjectAltName={alternative_names or f'DNS:{name}'}"
        return self._make(name, *signer, "-addext", "basicConstraints=CA:FALSE", "-addext", names)

    def server_context(self, certificate=None, require_client=False):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*(certificate or self.server))
        if require_client:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self.file)
        return context
