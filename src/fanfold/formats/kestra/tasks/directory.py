"""WorkingDirectory, whose tasks share one working folder, and the tasks that only move files in and out of one."""

import shutil
from base64 import b64encode
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import DataError
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import namespace, properties, storage
from fanfold.formats.kestra.context import NAMESPACE_FILES, noting
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.tasks.workdir import OWN, SHARED, WorkingDir, in_working_dir, inside, staged_files
from fanfold.plan import Action, Expr, Sequence
from fanfold.storage.atomic_write import replacing
from fanfold.tasks import Context, run
from fanfold.templates import HOST, Destination
from fanfold.values import Scope

_DIRECTORIES = "directories"  # in the run's folder
_GIT_KEYS = ("url", "branch", "username", "password", "cloneSubmodules")
_NOT_SYNCED = frozenset((".git", ".gitignore", ".gitkeep"))
# It works in a folder that holds files already, and again after a crash.
_CLONE = """
git init --quiet
git config remote.origin.url "$URL"
git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
git fetch --quiet ${DEPTH:+--depth="$DEPTH"} -- origin "$REF"
git checkout --quiet --force ${BRANCH:+-B "$BRANCH"} FETCH_HEAD
[ -z "$SUBMODULES" ] || git submodule update --quiet --init --recursive
"""


def working_directory(spec: Spec) -> Action:
    spec.takes("tasks", "inputFiles", "outputFiles", "namespaceFiles", "cache").need("tasks")
    spec.ignores({"cache": "the folder starts empty in every execution"})

    async def prepare(given: dict[str, Any], scope: Scope, context: Context) -> str:
        """Gives the folder's name, which stays with its item wherever that moves in the list."""
        folder = context.run_folder / _DIRECTORIES / context.idempotency_key
        await in_thread(context, shutil.rmtree, folder, True)  # what an earlier try of the flow has left
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir()
        await _exchange(given["files"], [], {**scope, SHARED: folder}, context)
        return folder.name

    def share(scope: Scope, _: Scope, state: str, name: str | None) -> None:
        if name:
            scope[SHARED] = folder = scope[HOST].run_folder / _DIRECTORIES / name
            scope["workingDir"] = str(folder)

    async def collect(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any] | None:
        files = given["outputFiles"] and await _exchange(None, given["outputFiles"], scope, context)
        return {"outputFiles": files} if files else None

    async def remove(given: dict[str, Any], scope: Scope, context: Context) -> None:
        await in_thread(context, shutil.rmtree, scope[SHARED], True)
        await in_thread(context, scope[HOST].keep_changes, scope[SHARED])

    preparing = spec.effect(prepare, {"files": staged_files(spec)})
    collecting = spec.effect(collect, {"outputFiles": spec.setting("outputFiles", properties.texts)})
    steps = (
        spec.step(f"{spec.id}:prepare", preparing, ["inputFiles", "namespaceFiles"], publish=share),
        *spec.tasks("tasks", replace(spec.around, shares_directory=True)),
        spec.step(f"{spec.id}:outputs", collecting, ["outputFiles"], publish=noting(spec.id)),
        spec.step(f"{spec.id}:remove", spec.effect(remove, {}), ["id"]),  # only once all that needs it is on record
    )
    return Sequence(steps)


def local_files(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        return {"uris": await _exchange(given["files"], given["outputs"], scope, context)}

    spec.takes("inputs", "outputs")
    given = {"files": staged_files(spec, "inputs"), "outputs": spec.setting("outputs", properties.texts, [])}
    return in_working_dir(spec.effect(perform, given))


async def _exchange(files: Any, outputs: list[str], scope: Scope, context: Context) -> dict[str, str]:
    folder = WorkingDir(scope, context)
    if files:
        await folder.add(files)
    async with folder.filled():
        return await folder.store(folder.matching(outputs))


def clone(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        folder = WorkingDir(scope, context)
        name = given["directory"].removeprefix(str(folder.path)).strip("/")
        target = folder.path if name in ("", ".") else inside(folder.path, name, "directory")
        async with folder.filled(str(target)):
            await _check_out(given, target, context)
        return {"directory": str(target)}

    spec.takes(*_GIT_KEYS, "directory", "commit", "tag", "depth")
    return in_working_dir(spec.effect(perform, _repository(spec)))


def _repository(spec: Spec) -> dict[str, Expr]:
    return {
        **{key: spec.text(key, "") for key in ("directory", "branch", "commit", "tag", "username")},
        "url": spec.template(spec.need("url"), "url", Destination.URL).render,
        "password": spec.credential("password"),
        "depth": spec.setting("depth", units.count, 1),
        "submodules": spec.setting("cloneSubmodules", boolean, False),
    }


async def _check_out(given: dict[str, Any], target: Path, context: Context) -> None:
    fixed = given["commit"] or (given["tag"] and f"refs/tags/{given['tag']}")
    env = {"URL": given["url"], "REF": fixed or given["branch"] or "HEAD", "GIT_TERMINAL_PROMPT": "0"}
    env |= {"BRANCH": "" if fixed else given["branch"], "DEPTH": "" if fixed else given["depth"]}
    env["SUBMODULES"] = "yes" * given["submodules"]
    if given["password"]:  # in the environment, so that it is neither among the arguments nor in the folder
        context.hide(login := b64encode(f"{given['username']}:{given['password']}".encode()).decode())
        env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"http.{given['url']}.extraHeader"}
        env["GIT_CONFIG_VALUE_0"] = f"Authorization: Basic {login}"
    await run.perform(run.RunOptions(command=["sh", "-ec", _CLONE], cwd=str(target), env=env), context)


def sync_files(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        def write() -> None:
            name = given["gitDirectory"].strip("/")
            source = (checkout if name in ("", ".") else inside(checkout, name, "gitDirectory")).resolve()
            if not (source.is_dir() and source.is_relative_to(checkout.resolve())):
                raise DataError(f"the branch {given['branch']} has no folder {name!r}. Check gitDirectory.")
            if (source / ".kestraignore").exists():
                raise DataError("a .kestraignore is not supported. Remove it, or use git.Clone.")
            for file in [] if given["dryRun"] else source.rglob("*"):
                name = str(file.relative_to(source))
                # A link could name any file of this machine.
                if file.is_file() and not file.is_symlink() and _NOT_SYNCED.isdisjoint(name.split("/")):
                    with replacing(scope[NAMESPACE_FILES] / name) as draft:
                        shutil.copy(file, draft)

        folder = WorkingDir(scope, context)
        async with folder.filled(str(checkout := folder.path / OWN / "checkout")):
            await _check_out(given, checkout, context)
            await in_thread(context, write)
        return {}

    _writes_files(spec.takes(*_GIT_KEYS, "namespace", "gitDirectory", "dryRun", "delete"))
    if spec.flag("delete"):
        raise spec.error("delete", "`delete: true` is not supported. Empty the namespace's folder before the run.")
    given = {
        **_repository(spec),
        "branch": spec.text("branch", "main"),
        "namespace": _own_namespace(spec),
        "gitDirectory": spec.text("gitDirectory", "_files"),
        "dryRun": spec.setting("dryRun", boolean, False),
    }
    return in_working_dir(spec.effect(perform, given))


def delete_files(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        def delete() -> None:
            for name in namespace.matching(scope, given["files"]):
                (scope[NAMESPACE_FILES] / name).unlink(missing_ok=True)

        await in_thread(context, delete)
        return {}

    _writes_files(spec.takes("namespace", "files"))
    given = {"files": spec.setting("files", properties.one_or_more, needed=True), "namespace": _own_namespace(spec)}
    return spec.effect(perform, given)


def _writes_files(spec: Spec) -> None:
    if not spec.flow.project.definition.options.get("namespace_files") and not spec.flow.namespaces:
        name = str(spec.get("type")).rpartition(".")[2]
        raise spec.error("type", f"{name} could replace files beside the flow. Name a folder in --namespace-files.")


def download_files(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        def copy() -> dict[str, str]:
            names = namespace.matching(scope, given["files"])
            return {f"/{name}": namespace.uri_of(scope, scope[NAMESPACE_FILES] / name) for name in names}

        return {"files": await in_thread(context, copy)}

    spec.takes("namespace", "files", "destination")
    given = {"files": spec.setting("files", properties.one_or_more, needed=True), "namespace": _own_namespace(spec)}
    return spec.effect(perform, given)


def upload_files(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        uris = await _exchange(None, given["files"], scope, context) | given["filesMap"]

        def write() -> None:
            for name, uri in uris.items():
                name = f"{given['destination']}/{name.lstrip('/')}".lstrip("/")
                target = inside(scope[NAMESPACE_FILES], name, "destination")
                if target.exists() and given["conflict"] == "ERROR":
                    raise DataError(f"the namespace has a file {name!r} already, and conflict is ERROR.")
                if not target.exists() or given["conflict"] == "OVERWRITE":
                    with replacing(target) as draft:
                        storage.find(scope, uri, "filesMap").copy(draft)

        await in_thread(context, write)
        return {}

    _writes_files(spec.takes("namespace", "files", "filesMap", "destination", "conflict"))
    given = {
        "namespace": _own_namespace(spec),
        "files": spec.setting("files", properties.one_or_more, []),
        "filesMap": spec.setting("filesMap", properties.mapping, {}),
        "destination": spec.text("destination", ""),
        "conflict": spec.setting("conflict", one_of("OVERWRITE", "ERROR", "SKIP"), "OVERWRITE"),
    }
    return in_working_dir(spec.effect(perform, given))


def _own_namespace(spec: Spec) -> Expr:
    return spec.setting("namespace", lambda name: namespace.own(name, spec.flow.namespace))
