"""SFTP and FTP servers, with the methods of a bucket. Each object is one connection, for one thread.

A key is a path from the server's root, without the first slash, or starts with `~/` for the folder of the login.
"""

import datetime as dt
import ftplib
import io
import logging
import os
import posixpath
import re
import ssl
import stat
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple
from uuid import uuid4

from fanfold import tls
from fanfold.errors import require
from fanfold.storage.store import Download, Entry, Missing, StorageError, check_key

_SILENCE_SECONDS = 60
_CHUNK_BYTES = 1 << 20
_ADDRESS = re.compile(r"(\w[\w.-]*|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?", re.ASCII)
logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints a traceback for a lost connection


class Login(NamedTuple):
    username: str | None = None
    password: str | None = None
    private_key: str | None = None
    passphrase: str | None = None
    verify: bool = True  # the server's host key or certificate


class FileServer(ABC):
    _client: Any  # both libraries name their methods as `os` does
    _errors: tuple[type[Exception], ...]

    def __init__(self, scheme: str, name: str, login: Login) -> None:
        if not (found := _ADDRESS.fullmatch(name)) or int(found[2] or 0) > 65535:
            raise StorageError(f"write {scheme}://HOST/PATH or {scheme}://HOST:PORT/PATH, without a user or password.")
        self.scheme, self.name, self._open = scheme, name, ExitStack()
        try:
            with self._explaining("reach", ""):
                self._client = self._connect(found[1].strip("[]"), int(found[2] or 0), login)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _connect(self, host: str, port: int, login: Login) -> Any: ...

    @abstractmethod
    def _members(self, folder: str) -> Iterable[tuple[str, Any]]:
        """Each name, with its `lstat`."""

    def _stat(self, path: str) -> Any:
        return self._client.stat(path)

    def _reader(self, path: str) -> Any:
        return self._client.open(path, "rb")

    def _writer(self, path: str) -> Any:
        return self._client.open(path, "wb")

    def close(self) -> None:
        with suppress(*self._errors):
            self._open.close()

    def uri(self, key: str) -> str:
        return f"{self.scheme}://{self.name}/{key}"

    def head(self, key: str) -> Entry:
        with self._explaining("read", key):
            if stat.S_ISDIR((about := self._stat(_path(key))).st_mode):
                raise StorageError(f"{self.uri(key)} is a folder, not a file.")
        return _entry(key, about)

    def open(self, key: str) -> Download:
        def chunks() -> Generator[bytes, None, None]:
            size = 0
            with self._explaining("read", key), self._reader(_path(key)) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    size += len(chunk)
                    yield chunk
            if size != entry.size:  # or the rest of it would be lost when it is deleted
                raise StorageError(f"{self.uri(key)} has changed while it was read.", retryable=True)

        return Download(entry := self.head(key), {}, chunks())

    def put(
        self, key: str, content: bytes | Path, *, attributes: Mapping[str, str], cancelled: Event | None = None
    ) -> Entry:
        """In place, since many servers let a login rename nothing."""
        if attributes:
            raise StorageError("a file server keeps no `metadata` or `content_type`.")
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
            with self._explaining("write", key):
                self._make_folder(posixpath.dirname(_path(key)))
                with self._writer(_path(key)) as target:
                    while chunk := source.read(_CHUNK_BYTES):
                        if cancelled and cancelled.is_set():
                            raise StorageError("the upload was cancelled.")
                        target.write(chunk)
            size = source.tell()
        try:
            entry = self.head(key)
        except StorageError:  # a drop box shows nothing, or takes the file away at once
            return Entry(key, size, dt.datetime.now(dt.UTC), "")
        if entry.size != size:
            raise StorageError(f"{self.uri(key)} has {entry.size} of the {size} bytes that were sent.", retryable=True)
        return entry

    def list(self, prefix: str = "", delimiter: str | None = None) -> Iterator[Entry | str]:
        """A link to a folder is not followed."""
        folder, slash, start = prefix.rpartition("/")
        with self._explaining("list", prefix):
            path = _path(folder) if folder else "/"
            if (about := self._find(path)) is None:
                return
            if not stat.S_ISDIR(about.st_mode):
                yield from [] if start else [_entry(folder, about)]
                return
            members = sorted(self._members(path), key=lambda member: member[0])
            for name, about in (member for member in members if member[0].startswith(start) and "/" not in member[0]):
                key = f"{folder}{slash}{name}"
                if stat.S_ISDIR(about.st_mode):
                    yield from [f"{key}/"] if delimiter else self.list(f"{key}/")
                    continue
                if stat.S_ISLNK(about.st_mode):
                    about = self._find(posixpath.join(path, name))
                if about and stat.S_ISREG(about.st_mode):
                    yield _entry(key, about)

    def delete(self, key: str) -> None:
        with suppress(Missing), self._explaining("delete", key):
            self.head(key)
            self._client.remove(_path(key))

    def move(self, key: str, to_server: str, to_key: str) -> None:
        self.head(key)
        with self._explaining("move", key):
            self._make_folder(posixpath.dirname(target := _path(to_key)))
            if self._find(target) is None:
                self._client.rename(_path(key), target)
                return
            # SFTP renames onto nothing that exists. And the target may be this very file, by a link or another case.
            self.head(to_key)
            self._client.rename(target, aside := f"{target}.{uuid4().hex[:8]}.old")
            try:
                self._client.rename(_path(key), target)
            except self._errors:
                self._client.rename(aside, target)
                raise
            self._client.remove(aside)

    def _find(self, path: str) -> Any:
        try:
            return self._stat(path)
        except FileNotFoundError:
            return None

    def _make_folder(self, path: str) -> None:
        with suppress(PermissionError):  # a drop box shows nothing
            if path not in ("", "/") and self._find(path) is None:
                self._make_folder(posixpath.dirname(path))
                try:
                    self._client.mkdir(path)
                except self._errors:
                    if self._find(path) is None:  # else another item has made it meanwhile
                        raise

    @contextmanager
    def _explaining(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Missing(f"cannot {action} {self.uri(key)}: there is no such file.", 404) from None
        except self._errors as error:
            cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
            # An FTP reply that starts with 5 is final.
            final = isinstance(error, PermissionError | ssl.SSLCertVerificationError) or re.match(r"5\d\d\b", cause)
            message = f"cannot {action} {self.uri(key)}: {cause or 'the connection was lost'}."
            raise StorageError(message, retryable=not final) from None


class SftpServer(FileServer):
    def __init__(self, scheme: str, name: str, login: Login) -> None:
        self._paramiko = require("paramiko", "sftp")
        self._errors = (OSError, EOFError, UnicodeError, self._paramiko.SSHException, self._paramiko.SFTPError)
        super().__init__(scheme, name, login)

    def _connect(self, host: str, port: int, login: Login) -> Any:
        paramiko = self._paramiko
        ssh = self._open.enter_context(paramiko.SSHClient())
        if login.verify:
            ssh.load_system_host_keys()
        else:
            ssh.set_missing_host_key_policy(paramiko.MissingHostKeyPolicy())
        own = not (login.password or login.private_key)  # the user's agent and keys
        how = {"password": login.password, "pkey": self._key(login), "allow_agent": own, "look_for_keys": own}
        try:
            ssh.connect(host, port or 22, login.username, timeout=_SILENCE_SECONDS, **how)
        except paramiko.AuthenticationException:
            raise StorageError(f"cannot reach {self.uri('')}: the login was refused.", 401) from None
        except paramiko.SSHException as error:
            if not isinstance(error, paramiko.BadHostKeyException) and "known_hosts" not in str(error):
                raise
            advice = "Check the key, and add it with ssh-keyscan"
            raise StorageError(f"the host key of {self.name} is not the one in ~/.ssh/known_hosts. {advice}.") from None
        client = ssh.open_sftp()
        client.get_channel().settimeout(_SILENCE_SECONDS)
        return client

    def _key(self, login: Login) -> Any:
        if not login.private_key:
            return None
        for kind in (self._paramiko.Ed25519Key, self._paramiko.ECDSAKey, self._paramiko.RSAKey):
            with suppress(self._paramiko.SSHException, ValueError):
                return kind.from_private_key(io.StringIO(login.private_key.strip() + "\n"), login.passphrase)
        raise StorageError("the private key cannot be read. Give the text of an OpenSSH key file, and its passphrase.")

    def _members(self, folder: str) -> Iterable[tuple[str, Any]]:
        return [(about.filename, about) for about in self._client.listdir_attr(folder)]

    def _reader(self, path: str) -> Any:
        file = super()._reader(path)
        if file.stat().st_size < 64 << 20:  # what is fetched ahead is held in memory
            file.prefetch(max_concurrent_requests=64)
        return file

    def _writer(self, path: str) -> Any:
        file = super()._writer(path)
        file.set_pipelined()
        return file


class FtpServer(FileServer):
    """`ftps` is explicit TLS, also for the data. Transfers are passive."""

    def __init__(self, scheme: str, name: str, login: Login) -> None:
        self._ftputil = require("ftputil", "ftp")
        self._errors = (*ftplib.all_errors, ValueError, require("ftputil.error", "ftp").FTPError)
        super().__init__(scheme, name, login)

    def _connect(self, host: str, port: int, login: Login) -> Any:
        def session() -> ftplib.FTP:
            ftp = _SecureFtp(context=_trust(login.verify)) if self.scheme == "ftps" else ftplib.FTP()
            self._open.callback(ftp.close)
            ftp.connect(host, port or 21, _SILENCE_SECONDS)
            ftp.login(login.username or "", login.password or "")
            if isinstance(ftp, ftplib.FTP_TLS):
                ftp.prot_p()
            return ftp

        client = self._open.enter_context(self._ftputil.FTPHost(session_factory=session))
        client.use_list_a_option = True
        client.set_time_shift(0)  # a listing names no zone
        return client

    def _stat(self, path: str) -> Any:
        if self._client.path.abspath(path) in ("/", self._client.getcwd()):  # only its parent could describe it
            return os.stat_result((stat.S_IFDIR, *[0] * 9))
        if not self._client.path.exists(path):
            raise FileNotFoundError
        return self._client.stat(path)

    def _members(self, folder: str) -> Iterable[tuple[str, Any]]:
        return [(name, self._client.lstat(posixpath.join(folder, name))) for name in self._client.listdir(folder)]


class _SecureFtp(ftplib.FTP_TLS):
    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> Any:
        """Most servers want a transfer to reuse the TLS session of the login, which ftplib does not do."""
        connection, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        return self.context.wrap_socket(connection, server_hostname=self.host, session=self.sock.session), size


def _trust(verify: bool) -> ssl.SSLContext:
    if verify:
        return tls.system_trust()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _path(key: str) -> str:
    check_key(key)
    return "." if key == "~" else key[2:] if key.startswith("~/") else f"/{key}"


def _entry(key: str, about: Any) -> Entry:
    seconds = int(about.st_mtime or 0)
    return Entry(key, about.st_size, dt.datetime.fromtimestamp(seconds, dt.UTC), f"{seconds}-{about.st_size}")


SERVERS: dict[str, type[FileServer]] = {"sftp": SftpServer, "ftp": FtpServer, "ftps": FtpServer}
