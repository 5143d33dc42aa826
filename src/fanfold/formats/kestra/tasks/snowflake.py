"""Snowflake's Upload, as a PUT statement."""

import gzip
import re
import shutil
from pathlib import Path
from typing import Any

from fanfold.formats.fields import boolean
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.databases import Given, on_database
from fanfold.formats.kestra.tasks.files import in_thread, stored
from fanfold.plan import Action
from fanfold.tasks import Context, sql
from fanfold.values import Scope


def upload(spec: Spec) -> Action:
    async def work(given: Given, scope: Scope, context: Context) -> Given:
        name, prefix = given["fileName"] + ".gz" * given["compress"], given["prefix"].rstrip("/")
        copy = context.new_folder() / name
        await in_thread(context, _copy, given["from"], copy, given["compress"])
        source = f"file://{copy}".replace("\\", "\\\\").replace("'", "''")
        stage = f"@{given['stageName'].removeprefix('@')}/{prefix.lstrip('/')}"
        put = f"PUT '{source}' '{stage}' AUTO_COMPRESS = FALSE OVERWRITE = TRUE"
        try:
            await sql.perform(sql.SqlOptions(query=put, on=given["on"], password=given["password"]), context)
        finally:
            copy.unlink()
        return {"uri": f"{prefix}/{name}"}

    own = {key: spec.setting(key, _plain(marks), needed=True) for key, marks in _MARKS.items()}
    own |= {"from": stored(spec, "from"), "compress": spec.setting("compress", boolean, True)}
    return on_database(spec, work, own, *own)


_MARKS = {"stageName": '@~%$."', "prefix": "/.=:+ -", "fileName": ".=:+ -"}  # PUT takes no parameters


def _plain(marks: str) -> Any:
    def parse(value: Any) -> str:
        if not re.fullmatch(rf"[\w{re.escape(marks)}]*", text := to_text(value)) or ".." in text.split("/"):
            raise ValueError(f"it can only hold letters, digits and _{marks}")
        return text

    return parse


def _copy(file: Any, target: Path, compress: bool) -> None:
    with open(file.path(), "rb") as source, gzip.open(target, "wb") if compress else open(target, "wb") as copy:
        shutil.copyfileobj(source, copy)
