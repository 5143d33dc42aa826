"""The `sparql` source: the solutions of a SELECT, from an endpoint or an RDF file. Every value is text.

Data never enters a query's text through a template. It comes as `bindings`, each written as one RDF term.
"""

import asyncio
import datetime as dt
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from fanfold.errors import Failure, SourceError, require, suggest
from fanfold.sources import Layout, Source
from fanfold.sources.source import Reading, chunked
from fanfold.tasks import http
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tasks.http.request import HttpOptions
from fanfold.tasks.limits import excerpt
from fanfold.tasks.threads import Threads
from fanfold.values import to_text, type_name

_IRI = r"""[^<>"{}|^`\\\x00-\x20]*"""
_LANGUAGE = r"[a-zA-Z]+(-[a-zA-Z0-9]+)*"
_TOKEN = re.compile(
    rf"""\#[^\r\n]* | <{_IRI}> | (?P<quote>'{{3}}|"{{3}}|'|") (?:\\.|[^\\])*? (?P=quote)
    | [?$](?P<variable>\w+) | (?P<word>(?:[\w:%-]|\\.)+) | [(){{}}]""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
_XSD = {bool: "boolean", int: "integer", float: "double", Decimal: "decimal", dt.datetime: "dateTime", dt.date: "date"}
_MOST_REFUSALS = 20
_LONGEST_PAUSE = 30  # seconds, when the endpoint names no time
_SUFFIXES = (".ttl", ".nt", ".nq", ".trig", ".rdf", ".jsonld", ".n3")


class SparqlOptions(Options):
    query: str
    on: str  # an endpoint's URL, or an RDF file
    bindings: dict[str, Any] = {}  # noqa: RUF012
    headers: dict[str, Any] = {}  # noqa: RUF012


async def open_source(options: SparqlOptions, context: Context) -> Source:
    """One thread must do all the iterating of `chunks`."""
    threads = await context.shared(__name__, Threads)
    try:
        _check_form(options.query)
        query = _bound(options.query, options.bindings)
    except ValueError as error:
        raise SourceError(str(error)) from None
    if re.match(r"(?i)https?://", options.on):
        reading = _read_reply(await _ask(options, query, context), re.sub(r"(?<=//)[^/]*@|\?.*", "", options.on))
    else:
        reading = _read_file(context.folder / options.on, options.on, query)
    return await threads.submit(Source.start, reading)


def check(options: Mapping[str, Any], folder: Path) -> None:
    if "query" not in options:  # it is required, so it holds a template
        raise ValueError("data cannot be written into a SPARQL query. Use a variable, and give it in `bindings`.")
    _check_form(options["query"])
    if str(options.get("on")).lower().endswith(_SUFFIXES) and "://" not in options["on"]:
        require("pyoxigraph", "rdf")


def _check_form(query: str) -> None:
    words = (token["word"].upper() for token in _TOKEN.finditer(query) if token["word"])
    form = next((word for word in words if word not in ("PREFIX", "BASE", "VERSION") and ":" not in word), "")
    if form != "SELECT":
        raise ValueError(f"a SPARQL source takes a SELECT query, and {excerpt(query)!r} is none.")


def _bound(query: str, bindings: dict[str, Any]) -> str:
    """The query with a term in the place of each variable that has a binding."""
    variables = {token["variable"] for token in _TOKEN.finditer(query)} - {None}
    for name in bindings.keys() - variables:
        raise ValueError(f"the SPARQL query has no variable {name!r} to bind. {suggest(name, variables, 'variables')}")
    clause, depth = "", 0

    def replace(token: re.Match[str]) -> str:
        nonlocal clause, depth
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth and token[0].upper() in ("SELECT", "BY", "{", "}"):
            clause = token[0].upper()
        if (name := token["variable"]) not in bindings:
            return token[0]
        term = _term(name, bindings[name])
        if depth or clause not in ("SELECT", "BY"):
            return f" {term} "
        return f"({term} AS ?{name})" if clause == "SELECT" else f"({term})"

    return _TOKEN.sub(replace, query)


def _term(name: str, value: Any) -> str:
    match value:
        case {"iri": str(iri)} if len(value) == 1 and re.fullmatch(_IRI, iri):
            return f"<{iri}>"
        case {"value": text, "language": str(tag)} if len(value) == 2 and re.fullmatch(_LANGUAGE, tag):
            return f"{_quoted(text)}@{tag}"
        case {"value": text, "datatype": str(iri)} if len(value) == 2 and re.fullmatch(_IRI, iri):
            return f"{_quoted(text)}^^<{iri}>"
        case dict() | list() | None:
            forms = "text, a number, a boolean, a date, or a valid {iri}, {value, language} or {value, datatype}"
            raise ValueError(f"the binding {name!r} must be {forms}, not {excerpt(value) or type_name(value)}.")
    if not (kind := _XSD.get(type(value))):
        return _quoted(value)
    text = to_text(value).replace("inf", "INF").replace("nan", "NaN")
    return f'"{text}"^^<http://www.w3.org/2001/XMLSchema#{kind}>'


def _quoted(value: Any) -> str:
    # Some servers expand \u before they parse, even after an escaped backslash.
    return '"' + to_text(value).translate(_ESCAPES).replace("\\u", "\\\\u0075").replace("\\U", "\\\\u0055") + '"'


async def _ask(options: SparqlOptions, query: str, context: Context) -> Path:
    headers = {"Accept": "application/sparql-results+json", **options.headers}
    request = HttpOptions(url=options.on, form={"query": query}, headers=headers, download=True)
    reply = await _send(request, context)
    path = Path(reply["file"])
    if cut := _why_cut(reply["headers"]):
        path.unlink()
        raise SourceError(f"the SPARQL endpoint sent only part of the solutions: {cut}")
    return path


async def _send(request: HttpOptions, context: Context) -> dict[str, Any]:
    """A source is no step, so it waits out a rate limit by itself."""
    refusals = 0
    while True:
        try:
            return await http.perform(request, context, patient=True)  # a query may be long silent
        except Failure as failure:
            if failure.trouble != "throttled" or refusals == _MOST_REFUSALS:
                error = SourceError(f"the SPARQL query failed: {failure}")
                error.status, error.trouble = failure.status, failure.trouble
                raise error from None
            seconds = min(0.5 * 2**refusals, _LONGEST_PAUSE) if failure.retry_after is None else failure.retry_after
            context.log(f"the query waits for {seconds:.3g}s: {failure}", "warning")
        refusals += 1
        await asyncio.sleep(seconds)


def _why_cut(headers: dict[str, str]) -> str | None:
    """Virtuoso, which serves DBpedia, answers 200 with what it has when it meets one of its limits."""
    if most := headers.get("x-sparql-maxrows"):
        return f"it stops at {excerpt(most)} rows. Narrow the query, or ask for fewer at a time with LIMIT and OFFSET."
    if headers.get("x-sql-state") == "S1TAT":
        return "the query ran out of time there. Narrow it."
    return None


def _read_reply(path: Path, endpoint: str) -> Reading:
    import ijson

    with path.open("rb") as file:
        path.unlink()
        try:
            if not isinstance(names := next(ijson.items(file, "head.vars"), None), list):
                raise ijson.JSONError("it names no variables")
            file.seek(0)
            if ("results.bindings", "start_array", None) not in ijson.parse(file):
                raise ijson.JSONError("it has no list of solutions")
            file.seek(0)
            yield Layout(columns=names)
            solutions = ijson.items(file, "results.bindings.item")
            yield from chunked({name: _text(found.get(name)) for name in names} for found in solutions)
        except (ijson.JSONError, UnicodeError, KeyError, TypeError, AttributeError) as error:
            cause = str(error).partition("\n")[0]
            raise SourceError(f"{endpoint} did not send whole SPARQL results as JSON ({cause}).") from None


def _text(term: dict[str, Any] | None) -> str:
    if term is None:
        return ""
    return "_:" + term["value"] if term["type"] == "bnode" else to_text(term["value"])


def _read_file(path: Path, name: str, query: str) -> Reading:
    rdf = require("pyoxigraph", "rdf")
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise SourceError(f"{name!r} is neither an http(s) URL nor an RDF file ({', '.join(_SUFFIXES)}).")
    store = rdf.Store()
    try:
        names = [variable.value for variable in store.query(query).variables]  # while it is empty, and so at no cost
    except (SyntaxError, RuntimeError) as error:
        raise SourceError(f"the SPARQL query on {name} is not valid: {excerpt(str(error))}") from None
    try:
        store.load(path=path, format=rdf.RdfFormat.from_extension(suffix[1:]), base_iri=path.absolute().as_uri())
    except (SyntaxError, OSError) as error:
        raise SourceError(f"{name} cannot be read as RDF: {getattr(error, 'msg', error)}") from None
    yield Layout(columns=names)
    try:
        yield from chunked(_solutions(rdf, store, query, names))
    except (RuntimeError, OSError) as error:
        raise SourceError(f"the SPARQL query on {name} failed: {error}") from None


def _solutions(rdf: Any, store: Any, query: str, names: list[str]) -> Iterator[dict[str, str]]:
    """pyoxigraph aborts the process if a result is touched by any thread but the one that asked for it."""
    chooses_graphs = any(token[0].upper() == "FROM" for token in _TOKEN.finditer(query))
    valued = (rdf.Literal, rdf.NamedNode)
    for solution in store.query(query, use_default_graph_as_union=not chooses_graphs):
        texts = ("" if term is None else term.value if isinstance(term, valued) else str(term) for term in solution)
        yield dict(zip(names, texts, strict=True))


TASK = TaskType(
    options=SparqlOptions,
    perform=open_source,  # no step has this action: the description is for reading a source's options
    short="query",
    destinations={"query": "text", "on": "url", "headers": "header"},
    check=check,
)
