"""`docker:`, the container that a script runs in."""

from collections.abc import Callable

from fanfold.formats.digdag.context import Operator
from fanfold.formats.digdag.options import Options, fixed
from fanfold.formats.digdag.parsers import truth
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.digdag.text import is_fixed
from fanfold.formats.findings import Unsupported
from fanfold.tasks.process.container import Container, find_engine, lacks_engine


def container_of(operator: Operator) -> Callable[[Options], Container | None]:
    project, keys = operator.context.project, operator.keys
    if project.definition.options.get("local_scripts"):
        return lambda options: None
    if (written := operator.written("docker")) and not project.definition.look_up("container engine", find_engine):
        image = written.get("image") if isinstance(written, dict) else None
        name = fixed(image) if image and is_fixed(image) else "of its docker key"
        message = f"{keys.key} {lacks_engine(name)} To run it as a local process, add --local-scripts."
        raise Unsupported(message, keys.at, kind="a container, without docker or podman (see --local-scripts)")

    def container(options: Options) -> Container | None:
        if not (docker := options.authors("docker", options.members("docker", dict))):
            return None
        try:
            always = truth(docker.get("pull_always", False))
        except ValueError as error:
            raise options.error("docker", error) from None
        build, flags = (
            [*map(to_text, options.members("docker", list, docker.get(name)))] for name in ("build", "run_options")
        )
        root = project.files.root
        # No image is built: its commands run first, in the same container.
        prepare = "".join(f"(\n{command}\n) </dev/null >&2 && " for command in build)
        return Container(
            image=to_text(docker.get("image")),
            entrypoint=["/bin/sh", "-c", prepare + 'exec "$@"', "build"] if build else [],
            pull="always" if always else None,
            volumes=[] if root == operator.context.folder else [f"{root}:{root}"],
            options=flags,
        )

    return container
