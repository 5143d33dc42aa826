"""An SSH server on loopback, for the real `ssh` program and for SFTP. Commands run with sh, in the test's folder."""

import asyncio
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import asyncssh
import pytest


@dataclass
class Ssh:
    password: str = "the 'password' $of ann"
    key: asyncssh.SSHKey = field(default_factory=lambda: asyncssh.generate_private_key("ecdsa-sha2-nistp256"))
    port: int = 0
    host_key: str = ""
    files: bytes = field(default_factory=lambda: os.path.abspath(b"sftp"))  # the root of SFTP


@pytest.fixture
def ssh() -> Iterator[Ssh]:
    about, folder = Ssh(), os.getcwd()

    class Logins(asyncssh.SSHServer):
        def password_auth_supported(self) -> bool:
            return True

        def public_key_auth_supported(self) -> bool:
            return True

        def validate_password(self, username: str, password: str) -> bool:
            return (username, password) == ("ann", about.password)

        def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
            return (username, key) == ("ann", about.key.convert_to_public())

    async def execute(process: asyncssh.SSHServerProcess) -> None:
        child = await asyncio.create_subprocess_shell(process.command, cwd=folder, stdout=-1, stderr=-1)
        out, err = await child.communicate()
        process.stdout.write(out.decode())
        process.stderr.write(err.decode())
        process.exit(child.returncode)

    async def listen() -> asyncssh.SSHAcceptor:
        keys = [asyncssh.generate_private_key("ssh-ed25519")]
        about.host_key = keys[0].export_public_key().decode()
        os.mkdir(about.files)
        how = {"process_factory": execute, "sftp_factory": lambda channel: asyncssh.SFTPServer(channel, about.files)}
        return await asyncssh.create_server(Logins, "127.0.0.1", 0, server_host_keys=keys, **how)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    about.port = server.get_port()
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield about
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.close()
