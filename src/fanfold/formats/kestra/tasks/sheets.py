"""Google Sheets, on the `http` task."""

from contextlib import nullcontext
from itertools import zip_longest
from typing import Any

from fanfold.errors import DataError, Failure, WorkflowError, require
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread, store_ion
from fanfold.formats.kestra.tasks.http import json_field
from fanfold.formats.kestra.tasks.services import Given, ask, segment
from fanfold.plan import Action
from fanfold.storage.gcs import account_of
from fanfold.tasks import Context
from fanfold.values import Scope

API = "https://sheets.googleapis.com/v4/spreadsheets"
_SCOPE = "https://www.googleapis.com/auth/spreadsheets"


def read(spec: Spec) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        login = await context.shared((__name__, given["account"], *given["scopes"]), lambda: nullcontext(_Login()))
        context.hide(token := await in_thread(context, login.token, given["account"], given["scopes"]))
        book = await ask(url := f"{API}/{given['id']}", token, context, query={"fields": "sheets.properties.title"})
        titles = [sheet["properties"]["title"] for sheet in json_field(book, "sheets")]
        if missing := [title for title in given["titles"] if title not in titles]:
            raise DataError(f"there is no sheet {missing[0]!r}. The sheets are: {', '.join(titles)}.")
        titles = [title for title in titles if title in (given["titles"] or titles)]
        query = {
            "ranges": ["'" + title.replace("'", "''") + "'" for title in titles],  # bare, Q1 would be a cell
            "valueRenderOption": given["values"],
            "dateTimeRenderOption": given["times"],
        }
        ranges = json_field(await ask(f"{url}/values:batchGet", token, context, query=query), "valueRanges")
        cells = {title: found.get("values", []) for title, found in zip(titles, ranges, strict=True)}
        rows = {title: _records(lines) if given["header"] else lines for title, lines in cells.items()}
        size = {"size": sum(map(len, cells.values()))}  # with the headers, as in Kestra
        if given["fetch"]:
            return {"rows": rows, **size}
        return {"uris": {title: await store_ion([each], scope, context) for title, each in rows.items()}, **size}

    spec.takes(
        *("serviceAccount", "scopes", "spreadsheetId", "selectedSheetsTitle", "valueRender", "dateTimeRender"),
        *("header", "fetch", "store"),
    )
    try:
        require("google.auth.transport.requests", "gcs")
    except DataError as error:
        raise WorkflowError(str(error), spec.at) from None
    values = one_of("FORMATTED_VALUE", "UNFORMATTED_VALUE", "FORMULA")
    given = {
        "account": spec.credential("serviceAccount"),
        "scopes": spec.setting("scopes", properties.texts, [_SCOPE]),
        "id": spec.setting("spreadsheetId", segment, needed=True),
        "titles": spec.setting("selectedSheetsTitle", properties.texts, []),
        "values": spec.setting("valueRender", values, "UNFORMATTED_VALUE"),
        "times": spec.setting("dateTimeRender", one_of("SERIAL_NUMBER", "FORMATTED_STRING"), "FORMATTED_STRING"),
        "header": spec.setting("header", boolean, True),
        "fetch": spec.setting("fetch", boolean, False),
    }
    return spec.effect(perform, given)


def _records(lines: list[list[Any]]) -> list[Given]:
    """The service leaves out the empty cells at a row's end."""
    names = [to_text(cell) for cell in lines[0]] if lines else []
    return [dict(zip_longest(names, line[: len(names)])) for line in lines[1:]]


class _Login:
    """One for all items, so that its token is too."""

    _account: Any = None

    def token(self, key: str | None, scopes: list[str]) -> str:
        try:
            if not self._account:
                self._account = (
                    require("google.auth", "gcs").default(scopes)[0] if key is None else account_of(key, scopes)
                )
            if not self._account.valid:
                self._account.refresh(require("google.auth.transport.requests", "gcs").Request())
        except require("google.auth.exceptions", "gcs").GoogleAuthError as error:
            raise Failure(f"cannot log in to Google: {error}", kind="auth") from None
        return str(self._account.token)
