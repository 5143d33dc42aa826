"""Other systems paste data, so their authors quote it by hand. Escaping that work again would change the data."""

from collections.abc import Callable
from functools import lru_cache

from fanfold.patterns import lazy_pattern
from fanfold.templates.splice import Destination
from fanfold.templates.tree import Site

_QUERIES = (Destination.SQL_TEXT, Destination.MYSQL_TEXT, Destination.BIGQUERY_TEXT)
# Here the separator that an author gives to `join` is their own text, and each member is data of its own.
KEEP_SEPARATORS = (
    *_QUERIES,
    *(Destination.SHELL, Destination.COMMAND, Destination.PYTHON, Destination.CODE),
    *(Destination.JSON, Destination.HTML),
)
_REPLACES_WITH = r"(?s)(?:[rR]eplace|join)\w*\s*\(.*(?:%s)\s*[,})]"
_DOUBLES_QUOTES = lazy_pattern(_REPLACES_WITH % r"""(?:"''"|'\\'\\'')""")
_ESCAPES_JSON = lazy_pattern(_REPLACES_WITH % r"""[:,]\s*(?:'\\+["n]'|"\\\\+["n]")""")
_JSON_ESCAPE = lazy_pattern(r'\\(["\\nrt])')
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


@lru_cache(maxsize=256)  # Digdag asks at every render, for each piece of data
def undoing(into: Destination, site: Site) -> Callable[[str], str] | None:
    """What takes back the escaping that an expression does itself. Its text is then escaped like any data."""
    if into in _QUERIES and _DOUBLES_QUOTES.search(site.source):
        return lambda text: text.replace("''", "'")
    if into is Destination.JSON and _ESCAPES_JSON.search(site.source):
        return lambda text: _JSON_ESCAPE.sub(lambda found: _CONTROLS.get(found[1], found[1]), text)
    return None
