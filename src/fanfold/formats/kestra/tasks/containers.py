"""Whether a script runs in a container, and in which."""

from typing import Any

from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Expr
from fanfold.tasks.process.container import Container, find_engine, lacks_engine

_PROCESS = "io.kestra.plugin.core.runner.Process"
_DOCKER = "io.kestra.plugin.scripts.runner.docker.Docker"
_PULL = {"ALWAYS": "always", "IF_NOT_PRESENT": "missing", "NEVER": "never"}
_KEYS = (
    *("type", "image", "user", "entryPoint", "pullPolicy", "networkMode", "extraHosts", "volumes", "cpu", "memory"),
    *("shmSize", "fileHandlingStrategy", "delete", "killGracePeriod"),
)


def lower_container(spec: Spec) -> Expr | None:
    """Gives a `Container`. None if the task runs as a local process."""
    runner = spec.part("taskRunner", spec.flow.with_defaults(spec.get("taskRunner", {})))
    definition = spec.flow.project.definition
    docker = spec.part("docker") if "docker" in spec else runner
    holder, key = (spec, "containerImage") if "containerImage" in spec else (docker, "image")
    if definition.options.get("local_scripts"):
        return None
    kind = runner.parsed("type", one_of(_PROCESS, _DOCKER))
    if kind == _PROCESS or spec.parsed("runner", one_of("PROCESS", "DOCKER")) == "PROCESS" or key not in holder:
        return None
    if not definition.look_up("container engine", find_engine):
        hint = "To run it as a local process, add --local-scripts."
        raise holder.error(key, f"{spec.what} {lacks_engine(holder.get(key))} {hint}")
    docker.takes(*_KEYS)
    settings = lowering.together(
        {
            "image": holder.text(key),
            "user": docker.text("user"),
            "entrypoint": docker.setting("entryPoint", _words, []),
            "pull": docker.setting("pullPolicy", lambda value: _PULL[one_of(*_PULL)(value)]),
            "network": docker.text("networkMode"),
            "hosts": docker.setting("extraHosts", properties.texts, []),
            "volumes": docker.setting("volumes", properties.texts, []),
            "cpus": docker.part("cpu").takes("cpus").setting("cpus", properties.number),
            "memory": docker.part("memory").takes("memory").text("memory"),
            "options": docker.setting("shmSize", lambda size: [f"--shm-size={size}"], []),
        }
    )
    return lambda scope: Container(**settings(scope), scratch=True)


def _words(value: Any) -> list[str]:
    return [word for word in properties.texts(value) if word]
