"""A command on another machine, with the `ssh` of the PATH, on the `run` task."""

import os
import re
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.fields import one_of
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.core import kept_levels
from fanfold.formats.kestra.tasks.printed import Printed
from fanfold.formats.kestra.tasks.scripts import joined
from fanfold.formats.kestra.tasks.workdir import WorkingDir
from fanfold.plan import Action
from fanfold.tasks import Context, run
from fanfold.tasks.base import Altered
from fanfold.templates import Destination
from fanfold.values import Scope

# ssh takes a key only from a file, and a password or a passphrase only from a program.
_START = r"""
umask 077
printf '%s\n' "$KEY" >key
printf '#!/bin/sh\nprintf "%%s\\n" "$ANSWER"\n' >answer
chmod +x answer
SSH_ASKPASS="$PWD/answer" SSH_ASKPASS_REQUIRE=force exec ssh -T -o LogLevel=ERROR -o NumberOfPasswordPrompts=1 "$@"
"""
_LOGINS = {
    "PASSWORD": ["-o", "PreferredAuthentications=password"],
    "PUBLIC_KEY": ["-o", "PreferredAuthentications=publickey", "-o", "IdentityAgent=none", "-i", "key"],
    "OPEN_SSH": [],
}
_HOST_KEYS = {
    "yes": ["-o", "StrictHostKeyChecking=yes"],
    "no": ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"],
}


def command(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        words = ["-F", given["config"], *_LOGINS[method], *given["host_keys"]]
        words += [word for flag in ("-l", "-p") if given[flag] for word in (flag, str(given[flag]))]
        argv = ["sh", "-ec", _START, "ssh", *words, "--", given["host"], given["script"]]
        folder = WorkingDir.for_keys(scope, context)
        printed, env = Printed(context.log, levels), {"KEY": given["key"], "ANSWER": given["answer"]}
        async with folder.filled():
            try:
                options = run.RunOptions(command=argv, cwd=str(folder.path), env=env)
                await run.perform(options, Altered(context, log=printed.log))
            except Failure as failure:
                failure.output = None
                raise
        return {"exitCode": 0, **printed.outputs()}

    spec.takes(
        *("host", "port", "username", "authMethod", "password", "privateKey", "privateKeyPassphrase"),
        *("openSSHConfigPath", "strictHostKeyChecking", "commands", "warningOnStdErr"),
    ).need("commands")
    method, levels = spec.parsed("authMethod", one_of(*_LOGINS)) or "PASSWORD", kept_levels(spec)
    if method != "OPEN_SSH":
        spec.need("password" if method == "PASSWORD" else "privateKey")
    by_password = method != "PUBLIC_KEY" and "password" in spec
    config = spec.text("openSSHConfigPath", "~/.ssh/config")
    given = {
        "host": spec.setting("host", _name, needed=True),
        "-l": spec.setting("username", _name),
        "-p": spec.setting("port", units.count),
        "config": lambda scope: (
            str(spec.flow.path.parent.absolute() / os.path.expanduser(config(scope)))
            if method == "OPEN_SSH"
            else "none"
        ),
        "key": spec.credential("privateKey"),
        "answer": spec.credential("password" if by_password else "privateKeyPassphrase"),
        "host_keys": spec.setting("strictHostKeyChecking", _host_keys, _HOST_KEYS["no"]),
        "script": spec.template(joined(spec, [], spec.list("commands")), "commands", Destination.SHELL).render,
    }
    return spec.effect(perform, given)


def _name(value: Any) -> str:
    """Nothing that ssh could take for an option or a URL, or pass to the shell of a ProxyCommand."""
    if not re.fullmatch(r"[\w:][\w.:@-]*", text := to_text(value), re.ASCII):
        raise ValueError(f"{text[:80]!r} is not a plain name.")
    return text


def _host_keys(value: Any) -> list[str]:
    word = to_text(value)
    return _HOST_KEYS[one_of(*_HOST_KEYS)({"true": "yes", "false": "no"}.get(word, word))]  # YAML reads a bare no so
