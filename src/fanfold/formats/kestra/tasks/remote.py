"""List, Downloads and the trigger of the plugins for remote files, on the `files` task. Each plugin is a `Service`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from fanfold import units
from fanfold.errors import DataError, WorkflowError
from fanfold.formats import java_regex, lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import storage
from fanfold.formats.kestra.spec import NeverFires, Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.triggers import Lowered, check_changes
from fanfold.plan import Action, Expr, Poll, Sequence, Step, Value
from fanfold.storage.store import Missing
from fanfold.tasks import Context, files
from fanfold.values import File, Scope

Given = dict[str, Any]
_MOST_FILES = 25  # as in Kestra


class Service(ABC):
    members: ClassVar[str] = "blobs"  # what its outputs call a list of files
    path: ClassVar[str] = "uri"  # where a file's description has the storage URI of its copy
    access_keys: ClassVar[tuple[str, ...]]
    selection_keys: ClassVar[tuple[str, ...]]
    pattern_key: ClassVar[str] = "regExp"
    target_key: ClassVar[str] = "moveDirectory"
    scheme: str

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        try:
            files.require_library(self.scheme)
        except DataError as error:
            raise (NeverFires if spec.around.in_trigger else WorkflowError)(str(error), spec.at) from None

    @abstractmethod
    def access(self) -> Expr:
        """The options of the `files` task that log in."""

    @abstractmethod
    def selection(self) -> dict[str, Expr]:
        """The `uri` to list, and whether that is `recursive`."""

    @abstractmethod
    def target(self) -> Expr:
        """The URI of the folder that MOVE fills."""

    @abstractmethod
    def described(self, found: Mapping[str, Any]) -> dict[str, Any]: ...

    def matched(self, uri: str, key: str) -> str:
        """The text that the pattern must match."""
        return key

    def effect(self, perform: Callable[..., Any], keys: tuple[str, ...], **given: Expr) -> Action:
        self.spec.takes(*self.access_keys, *keys)
        return self.spec.effect(perform, {"access": self.access(), **given})

    def listing(self, most: int | None, *keys: str) -> dict[str, Expr]:
        spec = self.spec.takes(*self.access_keys, *self.selection_keys, self.pattern_key, "maxFiles", *keys)
        pattern = spec.setting(self.pattern_key, lambda text: java_regex.checked(text).pattern)
        limit = spec.setting("maxFiles", units.count, most)
        return {"access": self.access(), **self.selection(), "pattern": pattern, "limit": limit}

    def chooser(self, given: Given) -> Callable[[str], object]:
        root = "/".join(given["uri"].split("/")[:3])
        pattern = java_regex.regex("(?s).*" if given["pattern"] is None else given["pattern"])
        return lambda key: pattern.fullmatch(self.matched(f"{root}/{key}", key))

    async def look(self, given: Given, context: Context) -> dict[str, Any]:
        """One more than the limit, which shows that it was reached."""
        limit = given["limit"] and given["limit"] + 1
        options = files.FilesOptions(uri=given["uri"], recursive=given["recursive"], limit=limit, **given["access"])
        return await files.perform(options, context, self.chooser(given))

    def list_(self, choose: Callable[[Given, dict[str, Any]], list[Any]] | None = None, **own: Expr) -> Action:
        """`choose` gets the whole listing, for a task that wants its folders too."""

        async def perform(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
            whole = await self.look(given | ({"limit": None} if choose else {}), context)
            found = _first(choose(given, whole) if choose else whole["objects"], given["limit"], context)
            return {self.members: [self.described(each) for each in found]}

        return self.spec.effect(perform, self.listing(_MOST_FILES, *own) | own)

    def downloads(self, *keys: str) -> Action:
        async def perform(given: Given, scope: Scope, context: Context) -> list[Any]:
            found = _first((await self.look(given, context))["objects"], given["limit"], context)
            if len({self.described(each)["name"] for each in found}) < len(found):
                raise DataError("two of the files have one name, which `outputFiles` cannot hold. Narrow the listing.")
            return found

        def output(scope: Scope) -> dict[str, Any]:
            found = scope["steps"][f"{spec.id}:download"][self.members]
            return {self.members: found, "outputFiles": {each["name"]: each[self.path] for each in found}}

        spec, listed = self.spec, f"{self.spec.id}:list"
        listing = spec.effect(perform, self.listing(_MOST_FILES, "action", self.target_key, *keys))
        steps = self._fetching(spec.id, lambda scope: scope["steps"][listed])
        return Sequence((spec.step(listed, listing), *steps, spec.step(spec.id, Value(output))))

    def trigger(self, *keys: str, **common: Any) -> Lowered:
        async def perform(given: Given, context: Context) -> dict[str, Any]:
            return {"objects": (await self.look(given, context))["objects"][: given["limit"]]}

        spec = self.spec
        given = self.listing(None, "interval", "on", "action", self.target_key, *keys)
        check_changes(spec)
        if spec.get("action", "NONE") == "NONE":  # files that stay would hide all those after a limit for good
            given["limit"] = lowering.constant(None)
        request, seconds = lowering.together(given), spec.parsed("interval", units.duration) or 60
        poll = Poll(
            interval_seconds=seconds,
            request=lambda scope: request(spec.flow.constants | scope),
            perform=perform,
            **common,
        )
        return poll, Sequence(self._fetching(f"trigger:{spec.id}", lambda scope: scope["trigger"]["objects"]))

    def _fetching(self, id: str, listing: Expr) -> tuple[Step, ...]:
        """The steps that download the listed files, and then take the `action` on them."""

        async def fetch(given: Given, scope: Scope, context: Context) -> dict[str, Any]:
            found = [await download(each["uri"], given, scope, context) for each in given["objects"]]
            return {self.members: [self.described(each) | {self.path: each["stored"]} for each in found]}

        async def act(given: Given, scope: Scope, context: Context) -> Any:
            """Only once the copies are on record."""
            how = {"action": "move", "to": given["to"].rstrip("/") + "/"} if action == "MOVE" else {"action": "delete"}
            for each in given["objects"]:
                try:
                    await request(each["uri"], given, context, **how)
                except Missing:  # it was moved before a crash, unless it is the target's bucket that is missing
                    left = await request(each["uri"], given, context, limit=1)
                    if any(found["uri"] == each["uri"] for found in left["objects"]):
                        raise
            return scope["steps"][f"{id}:download"]

        spec, given = self.spec, {"access": self.access(), "objects": listing}
        action = spec.parsed("action", one_of("NONE", "DELETE", "MOVE")) or "NONE"
        first = spec.step(f"{id}:download", spec.effect(fetch, given), ["id"])
        if action == "NONE":
            return (first,)
        acting = spec.effect(act, given | ({"to": self.target()} if action == "MOVE" else {}))
        return first, spec.step(f"{id}:action", acting, ["id"])


def _first(found: list[Any], limit: int, context: Context) -> list[Any]:
    if len(found) > limit:
        context.log(f"only the first {limit} files are taken. Raise maxFiles for more.", "warning")
    return found[:limit]


async def request(uri: str, given: Given, context: Context, **options: Any) -> dict[str, Any]:
    return await files.perform(files.FilesOptions(uri=uri, **given["access"], **options), context)


async def download(uri: str, given: Given, scope: Scope, context: Context) -> dict[str, Any]:
    got = await request(uri, given, context, action="download")
    return got | {"stored": storage.uri_of(scope, got["file"])}


async def upload(file: storage.Stored, uri: str, given: Given, context: Context, **options: Any) -> dict[str, Any]:
    body = File.at(await in_thread(context, file.path))
    return await request(uri, given, context, action="upload", body=body, **options)
