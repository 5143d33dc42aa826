"""A stand-in for docker. As there, a container is no child of the command that starts it, and only `rm` ends it."""

import sys
from pathlib import Path

import psutil
import pytest
from support import lines, wait_until, write

PROGRAM = """
import os, pathlib, signal, subprocess, sys
here, words = pathlib.Path(__file__).parent, sys.argv[1:]
if words[:2] == ["rm", "--force"]:
    os.killpg(int((here / f"{words[2]}.pid").read_text()), signal.SIGKILL)
    sys.exit()
image = next(at for at, word in enumerate(words) if at and not word.startswith("-"))
(here / "options").write_text("\\n".join(words[1 : image + 1]))
options = [word.partition("=")[::2] for word in words[1:image]]
env = {"PATH": os.defpath}
for name, equals, value in (value.partition("=") for flag, value in options if flag == "--env"):
    env[name] = value if equals else os.environ[name]
stdin = None if "--interactive" in words[:image] else subprocess.DEVNULL
how = {"cwd": dict(options)["--workdir"], "env": env, "stdin": stdin, "start_new_session": True}
container, name = subprocess.Popen(words[image + 1 :], **how), dict(options)["--name"]
(here / name).write_text(str(container.pid))
(here / name).rename(here / f"{name}.pid")
sys.exit(container.wait())
"""


class Engine:
    def __init__(self, folder):
        self.folder = folder
        Path(write(folder / "docker", f"#!{sys.executable}{PROGRAM}")).chmod(0o755)

    def options(self):
        """Those of the latest `run`, and last its image."""
        return lines(self.folder / "options")

    def started(self):
        return psutil.Process(int(wait_until(lambda: list(self.folder.glob("*.pid")))[0].read_text()))


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "engine"))
    return Engine(tmp_path / "engine")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
