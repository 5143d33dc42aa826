"""DbtCLI: a script, with the `dbt` of the PATH or of its image."""

from pathlib import Path
from typing import Any

from fanfold.formats import lowering
from fanfold.formats.kestra import key_values, properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks import scripts
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.tasks.workdir import WorkingDir
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, kv
from fanfold.templates import Destination
from fanfold.values import Scope, from_json


def cli(spec: Spec) -> Action:
    async def collect(folder: WorkingDir, scope: Scope, context: Context) -> dict[str, Path]:
        target = folder.path / project(scope) / "target"
        names = ["manifest.json", *["run_results.json"] * spec.flag("parseRunResults", True)]
        found = {name: target / name for name in names if (target / name).is_file()}
        if stored and "manifest.json" in found:
            place, manifest = stored(scope), from_json(await in_thread(context, found["manifest.json"].read_text))
            name = key_values.PREFIX + place["namespace"]
            await kv.transact(context, name, lambda store: store.set(place["key"], manifest), writes=True)
        return found

    def earlier(scope: Scope) -> Any:
        return key_values.look_up(scope, **loaded(scope), error_on_missing=False) if loaded else None

    own = ("profiles", "projectDir", "parseRunResults", "storeManifest", "loadManifest", "logFormat", "engine")
    spec.takes("commands", *scripts.KEYS, *own).need("commands")
    project = spec.setting("projectDir", _folder, ".")
    stored, loaded = _place(spec, "storeManifest"), _place(spec, "loadManifest")
    files = {"profiles.yml": spec.value("profiles", into=Destination.CODE)}  # dbt evaluates the templates in it
    if loaded:
        if "{{" in (written := spec.parsed("projectDir", _folder) or "."):
            raise spec.error("projectDir", "with loadManifest, projectDir cannot be a template. Write it out.")
        files[f"{written}/target/manifest.json"] = earlier
    env = {"DBT_USE_COLORS": lowering.constant("false")}
    if "projectDir" in spec:
        env["DBT_PROJECT_DIR"] = lambda scope: f"{scope['workingDir']}/{project(scope)}"
    tool = scripts.Tool(bare=False, env=env, files=files, collect=collect)
    return scripts.lower(spec, spec.list("commands"), scripts.SHELL, tool=tool)


def _folder(value: Any) -> str:
    if (text := to_text(value)).startswith("/") or ".." in text.split("/"):
        raise ValueError(f"{text[:80]!r} is not a path inside the working directory.")
    return text or "."


def _place(spec: Spec, key: str) -> Expr | None:
    if key not in spec:
        return None
    part = spec.part(key).takes("key", "namespace")
    namespace = part.setting("namespace", properties.dotted, needed=True)
    return lowering.together({"key": part.text("key", needed=True), "namespace": namespace})
