"""The tasks around one command-line tool. Those of AWS, Google Cloud, Terraform and Ansible are scripts."""

from collections.abc import Callable
from typing import Any

from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks import scripts
from fanfold.formats.kestra.tasks.printed import Printed
from fanfold.formats.kestra.tasks.workdir import OWN
from fanfold.json_parser import parse_json
from fanfold.plan import Action
from fanfold.tasks import Context, run
from fanfold.tasks.base import Altered
from fanfold.templates import Destination

_KEYS = ("commands", "env", "docker", "taskRunner", "containerImage", "namespaceFiles", "inputFiles", "outputFiles")
_ANSIBLE_CONFIG = """\
[defaults]
callback_plugins = ./callback_plugins
callbacks_enabled = kestra_logger
"""
_ANSIBLE_REQUIREMENTS = {
    "autoInstallPythonRequirements": "[ ! -f requirements.txt ] || pip install -q --target $PIP -r requirements.txt",
    "autoInstallGalaxyRequirements": "[ ! -f requirements.yml ] || ansible-galaxy install -r requirements.yml",
}
# Ansible evaluates the templates in all of these, so data must not add one.
_ANSIBLE_CODE = dict.fromkeys((".yml", ".yaml", ".ini", ".j2"), Destination.CODE)
# Runs inside Ansible. Flows name it in their own `ansibleConfig`.
_CALLBACK = """\
import json
from datetime import datetime, timezone

from ansible.plugins.callback import CallbackBase


def now():
    return datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "aggregate", "kestra_logger"

    def __init__(self):
        super().__init__()
        self.results, self.plays = [], []

    def v2_playbook_on_play_start(self, play):
        self.plays.append({"name": play.get_name().strip(), "tasks": []})

    def v2_playbook_on_task_start(self, task, is_conditional):
        play, name = self.plays[-1], task.get_name().strip()
        about = {"uid": play["name"] + " | " + name, "name": name, "startedAt": now(), "endedAt": now()}
        play["tasks"].append(dict(about, hosts=[]))

    def note(self, result, status):
        host, values, task = result._host.get_name(), dict(result._result), self.plays[-1]["tasks"][-1]
        self.results.append(values)
        task["hosts"].append({"host": host, "status": status, "result": values})
        task["endedAt"] = now()
        if status in ("failed", "unreachable"):
            self._display.display("%s: %s: %s" % (host, task["name"], values.get("msg")), stderr=True)

    def v2_runner_on_ok(self, result):
        self.note(result, "ok")

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self.note(result, "failed")

    def v2_runner_on_skipped(self, result):
        self.note(result, "skipped")

    def v2_runner_on_unreachable(self, result):
        self.note(result, "unreachable")

    def v2_playbook_on_stats(self, stats):
        outputs = {"outputs": self.results, "playbooks": [{"plays": self.plays}]}
        print("::%s::" % json.dumps({"outputs": outputs}, default=str), flush=True)
"""


async def answer_of(argv: list[str], context: Context, **options: Any) -> Any:
    """The JSON that a client prints, or None if it prints nothing. That is data, so only its complaints are logged."""

    def log(text: str, stream: str) -> None:
        if stream == "stderr":
            context.log(text, "warning")

    try:
        printed = (await run.perform(run.RunOptions(command=argv, **options), Altered(context, log=log)))["stdout"]
        return parse_json(printed) if printed.strip() else None
    except Failure as failure:
        failure.output = None
        raise
    except ValueError:
        raise Failure(f"what {argv[0]} printed is not JSON.", kind="output") from None


def aws_cli(spec: Spec) -> Action:
    access = ("accessKeyId", "secretKeyId", "sessionToken", "region", "endpointOverride")
    spec.takes(*_KEYS, *access, "outputFormat").need("commands")
    formats = one_of("JSON", "TEXT", "TABLE", "YAML")
    env = {
        "AWS_ACCESS_KEY_ID": spec.text("accessKeyId"),
        "AWS_SECRET_ACCESS_KEY": spec.credential("secretKeyId"),
        "AWS_SESSION_TOKEN": spec.credential("sessionToken"),
        "AWS_DEFAULT_REGION": spec.text("region"),
        "AWS_ENDPOINT_URL": spec.text("endpointOverride"),
        "AWS_DEFAULT_OUTPUT": spec.setting("outputFormat", lambda value: formats(value).lower(), "json"),
    }
    return scripts.lower(spec, spec.list("commands"), scripts.SHELL, tool=scripts.Tool(env=env))


def gcloud_cli(spec: Spec) -> Action:
    spec.takes(*_KEYS, "serviceAccount", "projectId").need("commands")
    env, key = {"CLOUDSDK_CORE_PROJECT": spec.text("projectId")}, f"{OWN}/service-account.json"
    if "serviceAccount" in spec:
        names = ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE")
        env |= dict.fromkeys(names, lambda scope: f"{scope['workingDir']}/{key}")
    tool = scripts.Tool(env=env, files={key: spec.credential("serviceAccount")})
    return scripts.lower(spec, spec.list("commands"), scripts.SHELL, tool=tool)


def terraform_cli(spec: Spec) -> Action:
    spec.takes(*_KEYS, "beforeCommands", "failFast").need("commands")
    tool = scripts.Tool(bare=False, code=dict.fromkeys((".tf", ".tfvars"), Destination.CODE))
    return scripts.lower(spec, spec.list("commands"), scripts.SHELL, tool=tool)


def ansible_cli(spec: Spec) -> Action:
    spec.takes(*_KEYS, "beforeCommands", "ansibleConfig", *_ANSIBLE_REQUIREMENTS).need("commands")
    first = [
        *spec.list("beforeCommands"),
        *(line for key, line in _ANSIBLE_REQUIREMENTS.items() if spec.flag(key, True)),
    ]
    lines = [f"PIP={OWN}/pip", 'export PYTHONPATH="$WORKING_DIR/$PIP${PYTHONPATH:+:$PYTHONPATH}"']
    for place, command in enumerate(spec.list("commands")):  # each has a shell of its own
        lines += ["(", *(() if place else first), command, ") || exit"]
    files = {
        "ansible.cfg": spec.value("ansibleConfig", _ANSIBLE_CONFIG),
        "callback_plugins/kestra_logger.py": lowering.constant(_CALLBACK),
    }
    tool = scripts.Tool(shell="/bin/bash", files=files, code=_ANSIBLE_CODE, printed=_Playbooks)
    return scripts.lower(spec, lines, scripts.SHELL, tool=tool)


class _Playbooks(Printed):
    """The results of all the playbooks add up."""

    def __init__(self, log: Callable[[str, str], None], levels: dict[str, str]) -> None:
        super().__init__(log, levels)
        self.vars = {"outputs": [], "playbooks": []}

    def take(self, outputs: dict[str, Any]) -> None:
        added = {name: self.vars[name] + outputs.get(name, []) for name in ("outputs", "playbooks")}
        self.vars |= outputs | added

    def outputs(self) -> dict[str, Any]:
        return {"vars": self.vars, "playbooks": self.vars["playbooks"]}
