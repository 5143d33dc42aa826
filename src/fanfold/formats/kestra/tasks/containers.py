"""Whether a script runs in a container, and the commands of docker or podman that start and remove one."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fanfold.formats.fields import one_of
from fanfold.formats.kestra.spec import Spec

_PROCESS = "io.kestra.plugin.core.runner.Process"
_DOCKER = "io.kestra.plugin.scripts.runner.docker.Docker"


class Image(NamedTuple):
    engine: str
    name: str

    def start(self, container: str, folder: Path, variables: Iterable[str]) -> list[str]:
        # Docker would leave files that only root can remove. Podman maps its root to the user.
        user = ["--user", f"{os.getuid()}:{os.getgid()}", "-e", "HOME=/tmp"] if self.engine.endswith("docker") else []
        place = ["-v", f"{folder}:{folder}", "-w", str(folder)]
        env = [word for variable in variables for word in ("-e", variable)]  # by name, since a value may be secret
        options = ["--rm", "--name", container, "--init", "--entrypoint=", *user, *place, *env]
        return [self.engine, "run", *options, self.name]

    def remove(self, container: str) -> list[str]:
        """A container is a child of the engine, so it does not end with the command that started it."""
        return [self.engine, "rm", "--force", container]


def lower_image(spec: Spec) -> Image | None:
    """None if the task runs as a local process."""
    runner, docker, definition = spec.part("taskRunner"), spec.part("docker"), spec.flow.project.definition
    kind = runner.parsed("type", one_of(_PROCESS, _DOCKER))
    image = spec.get("containerImage") or docker.get("image") or runner.get("image")
    local = kind == _PROCESS or spec.parsed("runner", one_of("PROCESS", "DOCKER")) == "PROCESS"
    if local or not image or definition.options.get("local_scripts"):
        return None
    engine = definition.look_up("container engine", lambda: shutil.which("docker") or shutil.which("podman"))
    if not engine:
        raise spec.error(
            "containerImage" if "containerImage" in spec else "type",
            f"{spec.what} needs the image {image}, but neither docker nor podman is installed. "
            "To run it as a local process, add --local-scripts.",
        )
    runner.takes("type", "image"), docker.takes("image")
    if not (name := spec.template(image, "containerImage")).constant:
        raise spec.error("containerImage", "the image must be written out, without a template.")
    return Image(engine, str(name.render({})))
