import datetime as dt
import json

import pyoxigraph
import pytest
from real.postgres import free_port
from support import Reply, write
from tasks.harness import Attempt

from fanfold.errors import SourceError
from fanfold.tasks import sparql

PREFIX = "prefix : <http://example.com/ns#> # not a CONSTRUCT\n"
ONE_SOLUTION = {"results": {"bindings": [{"a": {"type": "literal", "value": "1"}}]}, "head": {"vars": ["a"]}}
TREES = """
@prefix : <http://example.com/ns#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:ash :name "Ash"@en ; :height 30 ; :planted "1990-04-01"^^xsd:date .
:elm :name "Elm" ; :height 12 ; :near [] .
"""


@pytest.fixture
def ask(run):
    def rows(query, on, **options):
        options = sparql.SparqlOptions(query=PREFIX + query, on=on, **options)
        return [row for chunk in run.wait(sparql.open_source(options, Attempt(run))).chunks for row in chunk]

    return rows


@pytest.fixture(params=["file", pytest.param("endpoint", marks=pytest.mark.servers)])
def on(request, run):
    if request.param == "file":
        write(run.folder / "trees.ttl", TREES)
        return "trees.ttl"
    store = request.getfixturevalue("oxigraph")
    store.load(TREES)
    return store.url


def test_each_solution_is_a_map_of_text(ask, on):
    ash, elm = ask(
        "select ?t ?name ?h ?near { ?t :name ?name ; :height ?h optional { ?t :near ?near } } order by ?t", on
    )
    assert ash == {"t": "http://example.com/ns#ash", "name": "Ash", "h": "30", "near": ""}
    assert elm["near"].startswith("_:")


def test_no_solutions_still_have_columns(run, on):
    options = sparql.SparqlOptions(query="SELECT ?b ?a { ?a <urn:none> ?b }", on=on)
    source = run.wait(sparql.open_source(options, Attempt(run)))
    assert (source.layout.columns, list(source.chunks)) == (["b", "a"], [])


def test_many_solutions_come_in_chunks(run, on):
    values = " ".join(map(str, range(50)))
    options = sparql.SparqlOptions(query=f"select * {{ values ?a {{ {values} }} values ?b {{ {values} }} }}", on=on)
    assert list(map(len, run.wait(sparql.open_source(options, Attempt(run))).chunks)) == [1000, 1000, 500]


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        ("?t :height ?h filter(?h > ?v)", 20),
        ("?t :height ?h filter(?h > $v)", 12.5),
        ("?t :planted ?v", dt.date(1990, 4, 1)),
        ("?t :name ?v", {"value": "Ash", "language": "en"}),
        ("?t :height ?v", {"value": 30, "datatype": "http://www.w3.org/2001/XMLSchema#integer"}),
        ("{ select ?t { ?t ?v [] } }", {"iri": "http://example.com/ns#planted"}),
    ],
)
def test_a_binding_is_a_term_of_its_type(ask, on, pattern, value):
    assert ask(f"select ?t {{ {pattern} }}", on, bindings={"v": value}) == [{"t": "http://example.com/ns#ash"}]


def test_a_binding_stays_data(ask, on):
    text = "a\" } # ''' \\u0022 \\ \n ?v é"
    query = "select ?v (strlen(?v) as ?n) ('?v' as ?fixed) {} order by ?v"
    assert ask(query, on, bindings={"v": text}) == [{"v": text, "n": str(len(text)), "fixed": "?v"}]


@pytest.mark.parametrize(
    ("query", "bindings", "message"),
    [
        ("select ?t { ?t :name }", {}, r"SPARQL query.*error at 2:"),
        ("ask { ?t ?p ?o }", {}, "takes a SELECT"),
        ("delete { ?t ?p ?o } where { select * { ?t ?p ?o } }", {}, "takes a SELECT"),
        ("select * { ?tree ?p ?o }", {"tre": 1}, "Did you mean 'tree'"),
        ("select * { ?t ?p ?o }", {"t": {"iri": "urn:a> ?b <urn:c"}}, "binding 't'"),
        ("select * { ?t ?p ?o }", {"t": None}, "binding 't'"),
    ],
)
def test_a_bad_query_is_named(ask, on, query, bindings, message):
    with pytest.raises(SourceError, match=message):
        ask(query, on, bindings=bindings)


def test_a_template_in_the_query_is_refused(tmp_path):
    with pytest.raises(ValueError, match="bindings"):
        sparql.TASK.check({"on": "trees.ttl"}, tmp_path)


@pytest.mark.parametrize("suffix", ["nt", "nq", "trig", "rdf", "jsonld"])
def test_every_kind_of_file_is_read_with_all_its_graphs(run, ask, suffix):
    format = pyoxigraph.RdfFormat.from_extension(suffix)
    graph = pyoxigraph.NamedNode("urn:g") if format.supports_datasets else None
    quads = [pyoxigraph.Quad(*quad.triple, graph) for quad in pyoxigraph.parse(TREES, pyoxigraph.RdfFormat.TURTLE)]
    pyoxigraph.serialize(quads, run.folder / f"trees.{suffix}", format)
    assert ask("select (sum(?h) as ?sum) { ?t :height ?h }", f"trees.{suffix}") == [{"sum": "42"}]


@pytest.mark.parametrize(
    ("name", "message"), [("bad.ttl", "bad.ttl.*line 2"), ("absent.ttl", "absent.ttl"), ("a.csv", "nor an RDF file")]
)
def test_a_bad_file_is_named(run, ask, name, message):
    write(run.folder / "bad.ttl", "<urn:a> <urn:b> 1 .\n<urn:a> oops .")
    with pytest.raises(SourceError, match=message):
        ask("select * { ?s ?p ?o }", name)


def test_an_unreachable_endpoint_is_named_without_its_password(ask, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = f"127.0.0.1:{free_port()}/query"
    with pytest.raises(SourceError, match=f"http://{address}") as raised:
        ask("select * {}", f"http://ann:hunter2@{address}")
    assert "hunter2" not in str(raised.value)


def test_a_reply_counts_only_if_it_is_whole(ask, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    whole = json.dumps(ONE_SOLUTION)
    server.reply(".*", whole)
    assert ask("select ?a {}", server.url, headers={"X-Key": "k"}) == [{"a": "1"}]
    headers = server.requests[0].headers
    assert (headers["Accept"], headers["X-Key"]) == ("application/sparql-results+json", "k")
    for reply in (whole[:-1], "<html>", "{}", '{"head": {"vars": ["a"]}}'):
        server.reply(".*", reply)
        with pytest.raises(SourceError, match="did not send whole SPARQL results"):
            ask("select ?a {}", server.url)


@pytest.mark.parametrize("mark", [{"X-SPARQL-MaxRows": "1"}, {"X-SQL-State": "S1TAT"}])
def test_a_reply_that_is_marked_as_cut_is_an_error(ask, server, mark):
    server.reply(".*", Reply(200, ONE_SOLUTION, mark))
    with pytest.raises(SourceError, match="only part of the solutions"):
        ask("select ?a {}", server.url)


def test_a_rate_limit_is_waited_out(ask, server):
    server.reply(".*", lambda request: Reply(429, headers={"Retry-After": "0"}) if request.nth < 3 else ONE_SOLUTION)
    assert (ask("select ?a {}", server.url), len(server.requests)) == ([{"a": "1"}], 3)


def test_a_workflow_fans_out_over_the_solutions(cli, on, run):
    source = {
        "sparql": PREFIX + "select ?name { ?t :name ?name ; :height ?h filter(?h > ?least) }",
        "on": on if "://" in on else str(run.folder / on),
        "bindings": {"least": "{{ inputs.least }}"},
    }
    step = {"id": "trees", "each": source, "steps": [{"id": "name", "set": "{{ item.name }}"}]}
    write("flow.yaml", json.dumps({"id": "trees", "inputs": {"least": {"type": "int"}}, "steps": [step]}))
    cli.run("run", "flow.yaml", "-i", "least=20")
    assert [row["result"] for row in cli.results()] == ["Ash"]
