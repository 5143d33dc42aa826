"""An SFTP, FTP or FTPS server on loopback: AsyncSSH's and pyftpdlib's. Import `ssh` too."""

import datetime as dt
import threading
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import pytest

PASSWORD = "the 'password' $of ann"


class Served(NamedTuple):
    scheme: str
    port: int
    root: Path

    @property
    def uri(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}"

    def put(self, name: str, text: str = "x") -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def files(self) -> dict[str, str]:
        return {str(path.relative_to(self.root)): path.read_text() for path in self.root.rglob("*") if path.is_file()}


def certificate(path: Path) -> str:
    """For 127.0.0.1, signed by its own key, which is in the same file."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = dt.datetime.now(dt.UTC), dt.timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(private + draft.sign(key, hashes.SHA256()).public_bytes(pem))
    return str(path)


@pytest.fixture(params=["sftp", "ftp", "ftps"])
def served(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Served]:
    """It knows the user ann, and its key or certificate is trusted."""
    monkeypatch.setenv("HOME", str(Path.cwd()))
    if request.param == "sftp":
        ssh = request.getfixturevalue("ssh")
        Path(".ssh").mkdir()
        Path(".ssh/known_hosts").write_text(f"[127.0.0.1]:{ssh.port} {ssh.host_key}")
        yield Served("sftp", ssh.port, Path(ssh.files.decode()))
        return
    from pyftpdlib import authorizers, handlers, ioloop, servers

    (root := Path("ftp").absolute()).mkdir()
    settings = {"authorizer": authorizers.DummyAuthorizer(), "auth_failed_timeout": 0}
    settings["authorizer"].add_user("ann", PASSWORD, str(root), "elradfmw")
    if secure := request.param == "ftps":
        settings |= {"certfile": certificate(Path("ftp.pem").absolute()), "tls_data_required": True}
        monkeypatch.setenv("SSL_CERT_FILE", settings["certfile"])
    handler = type("Handler", (handlers.TLS_FTPHandler if secure else handlers.FTPHandler,), settings)
    server, over = servers.FTPServer(("127.0.0.1", 0), handler, ioloop.IOLoop()), threading.Event()

    def serve() -> None:
        while not over.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve)).start()
    yield Served(request.param, server.address[1], root)
    over.set()
    thread.join()
