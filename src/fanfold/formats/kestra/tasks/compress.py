"""Archives and compressed files."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from fanfold.errors import DataError
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread, stored
from fanfold.formats.kestra.tasks.workdir import inside
from fanfold.plan import Action, Expr
from fanfold.tasks import Context
from fanfold.values import Scope

Given = dict[str, Any]
_OPENERS: dict[str, Callable[..., Any]] = {"GZIP": gzip.open, "BZIP2": bz2.open, "XZ": lzma.open}
_DAMAGED = (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error, RuntimeError)


def file_compress(spec: Spec) -> Action:
    def work(given: Given, folder: Path, scope: Scope) -> Given:
        with open(given["from"].path(), "rb") as source, given["open"](folder / "compressed", "wb") as target:
            shutil.copyfileobj(source, target)
        return {"uri": storage.uri_of(scope, folder / "compressed")}

    spec.takes("from", "compression").need("compression")
    return _task(spec, work, stored(spec, "from"))


def file_decompress(spec: Spec) -> Action:
    def work(given: Given, folder: Path, scope: Scope) -> Given:
        with given["open"](given["from"].path(), "rb") as source:
            return {"uri": _keep(source, folder / "decompressed", scope)}

    spec.takes("from", "compression").need("compression")
    return _task(spec, work, stored(spec, "from"))


def archive_compress(spec: Spec) -> Action:
    def work(given: Given, folder: Path, scope: Scope) -> Given:
        paths = {name: storage.find(scope, uri, "from").path() for name, uri in given["from"].items()}
        with given["open"](path := folder / f"archive.{given['algorithm'].lower()}", "wb") as target:
            if given["algorithm"] == "ZIP":
                with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as zipped:
                    for name, file in paths.items():
                        zipped.write(file, name)
            else:
                with tarfile.open(fileobj=target, mode="w|") as tar:
                    for name, file in paths.items():
                        tar.add(file, name)
        return {"uri": storage.uri_of(scope, path)}

    spec.takes("from", "algorithm", "compression").need("algorithm")
    return _task(spec, work, spec.structured("from", properties.mapping))


def archive_decompress(spec: Spec) -> Action:
    def work(given: Given, folder: Path, scope: Scope) -> Given:
        with given["open"](given["from"].path(), "rb") as source:
            members = _members(source, given["algorithm"])
            return {"files": {name: _keep(file, inside(folder, name, "the archive"), scope) for name, file in members}}

    spec.takes("from", "algorithm", "compression").need("algorithm")
    return _task(spec, work, stored(spec, "from"))


def _members(source: IO[bytes], algorithm: str) -> Iterator[tuple[str, IO[bytes]]]:
    """Only plain files: a link could lead out of the folder."""
    if algorithm == "ZIP":
        with zipfile.ZipFile(source) as zipped:
            yield from ((entry.filename, zipped.open(entry)) for entry in zipped.infolist() if not entry.is_dir())
    else:
        with tarfile.open(fileobj=source, mode="r|") as tar:
            yield from ((entry.name, file) for entry in tar if entry.isfile() and (file := tar.extractfile(entry)))


def _keep(source: IO[bytes], path: Path, scope: Scope) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    with source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    return storage.uri_of(scope, path)


def _task(spec: Spec, work: Callable[[Given, Path, Scope], Given], source: Expr) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        opener = _OPENERS.get(given["compression"], open)
        try:
            return await in_thread(context, work, given | {"open": opener}, context.new_folder(), scope)
        except _DAMAGED as error:
            raise DataError(f"the file is damaged, or of another format: {error}.", spec.position("from")) from None

    choices = {"algorithm": one_of("ZIP", "TAR"), "compression": one_of(*_OPENERS)}
    return spec.effect(perform, {"from": source} | {key: spec.setting(key, choices[key]) for key in choices})
