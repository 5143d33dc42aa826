"""From a template to HTML: as a page of the server, or as one file that needs nothing else."""

import inspect
from base64 import b64encode
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fanfold import api
from fanfold.api.display import Display
from fanfold.journal import FanOut
from fanfold.values import to_text
from fanfold.web import charts, wording
from fanfold.web.queries.filters import ItemFilter
from fanfold.web.queries.item_list import ItemList
from fanfold.web.queries.snapshot import RunSnapshot

STATIC = Path(__file__).parent / "static"


def pairs(query: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """A list repeats its name. What is empty is left out, unless it is in a list."""
    lists = {
        name: value if isinstance(value, list) else [value] for name, value in query.items() if value not in (None, "")
    }
    return [(name, value) for name, values in lists.items() for value in values]


def link(path: str, /, **query: Any) -> str:
    given = urlencode(pairs(query), errors="replace")
    return f"{path}?{given}" if given else path


_templates = Environment(
    loader=PackageLoader("fanfold.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"charts": charts, "link": link, "pairs": pairs}
_templates.filters |= dict(inspect.getmembers(wording, inspect.isfunction)) | {
    "masked": Display().text,
    "text": to_text,
}


def render(template: str, **variables: Any) -> str:
    """Half a character, as in a file's name that is no UTF-8, could not be sent."""
    html = _templates.get_template(f"{template}.html").render({"standalone": None, **variables})
    return html.encode(errors="replace").decode()


def report(run: api.Run) -> str:
    """The run's page without its links, buttons and script."""
    style = (STATIC / "fanfold.css").read_text(encoding="utf-8")
    standalone = {"style": Markup(style), "digest": b64encode(sha256(style.encode()).digest()).decode()}
    with RunSnapshot(run) as snapshot:
        return render(
            "run",
            snapshot=snapshot,
            standalone=standalone,
            actions=None,
            served=None,
            views=partial(_first_items, snapshot),
        )


def _first_items(snapshot: RunSnapshot, fanout: FanOut) -> ItemList:
    return ItemList(snapshot, fanout, ItemFilter(), counts_values=True)
