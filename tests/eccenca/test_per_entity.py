import datetime as dt
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from real.postgres import free_port
from support import counts, crash, wait_until, write

import fanfold

pytestmark = pytest.mark.usefixtures("home")

SEND = {"http": {"url": "{{ env('SERVER') }}/{{ inputs.e.n | default('') }}", "json": "{{ inputs.e }}"}}
SAY = {"log": "{{ inputs.e }}"}


def workflow(id, *steps, folder=".", **top):
    return write(f"{folder}/{id}.yaml", json.dumps({"id": id, "steps": steps, **top}, indent=1))


def child(*steps, type="json"):
    workflow("child", *steps, inputs={"e": {"type": type}}, outputs={"own": "result"})


def step(entities, id="each", **options):
    return {"id": id, "start_workflow_per_entity": {"entities": entities, "workflow": "child", **options}}


def parent(entities="{{ inputs.given }}", *after, **options):
    inputs = {"given": {"type": "json", "required": False}}
    return workflow("parent", step(entities, **options), *after, inputs=inputs, outputs={"step": "{{ steps.each }}"})


def numbered(count):
    return [{"n": n} for n in range(count)]


def said(run):
    return [line.text for line in run.logs() if line.level == "info"]


def received(run):
    return [json.loads(text) for text in said(run)]


def test_each_child_gets_one_flat_object_with_every_path():
    child(SAY)
    given = [{"b": ["x"], "a": 7.5}, {"c": True, "a": None, "b": []}, {"c": [[dt.date(2020, 2, 3)]]}]
    run = fanfold.run(parent(), {"given": given})
    assert said(run) == ['{"b":"x","a":"7.5","c":""}', '{"b":"","a":"","c":"true"}', '{"b":"","a":"","c":"2020-02-03"}']
    assert run.outputs["step"] == {"total": 3, "success": 3, "failed": 0, "entities": []}


def test_rows_of_a_file_and_bare_values_are_entities():
    child(SAY)
    write("rows.csv", "sku,bin\n007,\n")
    assert received(fanfold.run(parent("rows.csv"))) == [{"sku": "007", "bin": ""}]
    assert received(fanfold.run(parent([3, "rows.csv"]))) == [{"value": "3"}, {"value": "rows.csv"}]


def test_maps_among_bare_values_have_the_path_value_too():
    child(SAY)
    run = fanfold.run(parent([{"a": 1}, 2, {"b": 3}]))
    assert said(run) == ['{"a":"1","value":"","b":""}', '{"a":"","value":"2","b":""}', '{"a":"","value":"","b":"3"}']


def test_an_empty_source_succeeds():
    child(SAY)
    run = fanfold.run(parent([], forward_entities=True))
    assert (run.state, run.outputs["step"]) == ("success", {"total": 0, "success": 0, "failed": 0, "entities": []})


def test_the_inputs_are_forwarded_unchanged_and_can_feed_another_step():
    child(SAY)
    given = [{"n": [1]}, {"n": [1]}, {"m": 2}]
    run = fanfold.run(parent(given, step("{{ steps.each.entities }}", "again"), forward_entities=True))
    assert run.outputs["step"]["entities"] == given
    assert received(run) == [{"n": "1", "m": ""}, {"n": "1", "m": ""}, {"n": "", "m": "2"}] * 2


def test_by_default_children_run_in_order_and_the_first_failure_stops_the_rest(server):
    child(SEND)
    server.reply("/2", lambda request: 400 if request.nth == 1 else 200)
    run = fanfold.run(parent(numbered(5)))
    assert (run.state, server.paths, server.peak) == ("failed", ["/0", "/1", "/2"], 1)
    assert "Item 2: HTTP 400" in run.error
    assert counts(run.status()) == {"success": 2, "failed": 1, "pending": 2}
    assert (fanfold.retry().state, server.paths[3:]) == ("success", ["/2", "/3", "/4"])


def test_the_window_slides_and_running_children_finish_after_a_failure(server):
    child(SEND)
    server.reply("/4", 400)
    slow = server.hold("/0")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fanfold.run, parent(numbered(9), parallel_execution=2))
        wait_until(lambda: "/4" in server.paths and fanfold.get().counts.failed)
        slow.release()
    assert (counts(running.result().status()), server.peak) == ({"success": 4, "failed": 1, "pending": 4}, 2)


def test_a_resume_repeats_only_the_children_in_flight_and_keeps_the_paths(cli, server):
    child(SEND)
    path = parent([{"n": 0, "early": "x"}, *numbered(8)[1:]], parallel_execution=3, forward_entities=True)
    in_flight = crash(cli.start("run", path), server.hold(after=3), 3)
    run = fanfold.resume()
    assert (run.state, len(run.outputs["step"]["entities"]), server.repeated()) == ("success", 8, in_flight)
    assert server.requests[-1].json["early"] == ""


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ([{"n": 1}, {"n": [1, 2]}], "entity 1: Multiple values for entity path n"),
        ([{"n": 1}, {"deep": {"a": 1}}], "entity 1: Multiple values for entity path deep"),
        (None, "Need a connected input task to get data from."),
        ([[{"n": 1}], [{"n": 2}]], "Can process a single input only."),
    ],
)
def test_bad_entities_fail_the_step_before_any_child_starts(given, error):
    child(SAY)
    run = fanfold.run(parent(), {"given": given})
    assert (run.state, said(run)) == ("failed", [])
    assert error in run.error


MISSING = "Workflow '{}' does not exist in project 'work' or is missing a single replaceable input dataset."


@pytest.mark.parametrize(
    ("entities", "options", "error"),
    [
        (None, {}, "Need a connected input task to get data from."),
        ({"file": "a.csv", "glob": "*.csv"}, {}, "Can process a single input only."),
        ([[1], [2]], {}, "Can process a single input only."),
        ([1], {"parallel_execution": 0}, "parallel_execution must be >= 1"),
        *(([1], {"workflow": id}, MISSING.format(id)) for id in ("nope", "none", "two", "text", "far")),
        ([1], {"workflow": "chld"}, "Did you mean 'child'?"),
        ([1], {"workflow": "upload"}, "Set input_mime_type"),
        ([1], {"input_mime_type": "csv"}, "'csv' is no MIME type"),
        ([1], {"forward": True}, "unknown key 'forward'"),
    ],
)
def test_what_the_files_show_is_refused_at_load(entities, options, error):
    child(SAY)
    idle = {"set": 1}
    workflow("none", idle)
    workflow("two", idle, inputs={"a": "json", "b": "json"})
    workflow("text", idle, inputs={"a": "string"})
    workflow("upload", idle, inputs={"a": "file"})
    workflow("far", idle, folder="other", inputs={"a": "json"})
    with pytest.raises(fanfold.WorkflowError, match=r"^parent\.yaml:\d+: ") as refusal:
        fanfold.check(parent(entities, **options), flows="other")
    assert error in str(refusal.value)


@pytest.mark.parametrize("entry", ["a", "b", "c"])
def test_a_cycle_is_refused_wherever_it_is_entered(entry):
    one = {"inputs": {"e": "json"}}
    workflow("a", step([1], workflow="b"), **one)
    workflow("b", {"call": "c", "inputs": {"e": 1}}, **one)
    workflow("c", {"call": "a", "inputs": {"e": 1}}, **one)
    with pytest.raises(fanfold.WorkflowError, match="Circular workflow call: a -> b -> c -> a"):
        fanfold.check(f"{entry}.yaml")


def test_a_workflow_cannot_start_itself_but_two_steps_may_start_the_same():
    child(step([1]))
    with pytest.raises(fanfold.WorkflowError, match="Circular workflow call: child -> child"):
        fanfold.check("child.yaml")
    child(SAY)
    assert fanfold.run(parent([1], step([2], "second"))).counts.success == 2


def test_without_a_mime_type_files_are_described():
    child(SAY)
    paths = [str(Path(write(name, "x")).resolve()) for name in ("in/a.csv", "in/b.unheard")]
    assert received(fanfold.run(parent({"glob": "in/*"}))) == [
        {"filePath": path, "fileType": "Local", "mimeType": mime_type, "entryPath": ""}
        for path, mime_type in zip(paths, ("text/csv", ""), strict=True)
    ]


def test_with_a_mime_type_the_file_is_sent_and_the_type_chooses_its_format():
    rows = {"each": "{{ inputs.e }}", "steps": [{"log": "{{ inputs.e.mime_type }} {{ item.sku }}"}]}
    child(rows, type="file")
    write("in/a.dat", "sku,bin\n007,4\n")
    assert said(fanfold.run(parent({"glob": "in/*"}, input_mime_type="text/csv"))) == ["text/csv 007"]


def test_the_file_arrives_byte_for_byte(server):
    child({"http": {"url": "{{ env('SERVER') }}", "body": "{{ inputs.e }}"}}, type="file")
    Path("blob.bin").write_bytes(content := bytes(range(256)))
    fanfold.run(parent({"glob": "*.bin"}, input_mime_type="application/x-plugin-binaryFile"))
    assert [request.body for request in server.requests] == [content]


def test_a_wrong_pairing_names_the_setting_and_a_needless_mime_type_is_a_warning():
    write("in/a.csv", "x")
    child(SAY)
    assert "input_mime_type sends the file" in fanfold.run(parent({"glob": "in/*"}, input_mime_type="text/csv")).error
    run = fanfold.run(parent([1], input_mime_type="text/csv"))
    assert (run.state, [line.level for line in run.logs()]) == ("success", ["warning", "info"])
    child(SAY, type="file")
    assert "entity 0: it is text, not a file" in fanfold.run(parent(["in/a.csv"], input_mime_type="text/csv")).error


GRAPH = '<urn:a> <urn:size> 3; <urn:label> "Alpha"@en . <urn:b> <urn:size> 4 .'
QUERY = "SELECT ?s ?label ?size { ?s <urn:size> ?size OPTIONAL { ?s <urn:label> ?label } } ORDER BY ?s"
SOLUTIONS = [{"s": "urn:a", "label": "Alpha", "size": "3"}, {"s": "urn:b", "label": "", "size": "4"}]


@pytest.mark.servers
def test_entities_come_from_a_sparql_endpoint(oxigraph):
    child(SAY)
    oxigraph.load(GRAPH)
    assert received(fanfold.run(parent({"sparql": QUERY, "on": oxigraph.url}))) == SOLUTIONS
    run = fanfold.run(parent({"sparql": "SELECT ?s { ?s", "on": oxigraph.url}))
    assert (run.state, said(run)) == ("failed", [])
    assert oxigraph.url in run.error


def test_entities_come_from_an_rdf_file():
    child(SAY)
    assert received(fanfold.run(parent({"sparql": QUERY, "on": write("graph.ttl", GRAPH)}))) == SOLUTIONS


def test_an_endpoint_that_is_down_is_named():
    child(SAY)
    url = f"http://127.0.0.1:{free_port()}/query"
    assert url in fanfold.run(parent({"sparql": QUERY, "on": url})).error


def test_the_example_runs():
    run = fanfold.run(Path(__file__).parents[2] / "examples/eccenca/inspect.yaml")
    assert len(run.outputs["inspected"]) == 3
    assert "https://example.com/plant#p2 at Intake: service due" in said(run)


def test_a_mime_type_of_excel_reads_a_workbook_whatever_its_name():
    fanfold.each([{"sku": "007"}], lambda row: None).save("made.xlsx")
    Path("made.xlsx").rename("sheet.dat")
    child({"each": "{{ inputs.e }}", "steps": [{"log": "{{ item.sku }}"}]}, type="file")
    assert said(fanfold.run(parent({"glob": "*.dat"}, input_mime_type="application/x-plugin-excel"))) == ["007"]


@pytest.mark.parametrize("mime_type", ["application/json", "application/xml", "application/octet-stream"])
def test_a_list_of_files_is_sent_under_any_mime_type(mime_type):
    child({"log": "{{ inputs.e.name }} {{ inputs.e.mime_type }}"}, type="file")
    files = [f"{{{{ file('{write(name, '[]')}') }}}}" for name in ("b.csv", "a.csv")]
    assert said(fanfold.run(parent(files, input_mime_type=mime_type))) == [f"b.csv {mime_type}", f"a.csv {mime_type}"]


def test_files_too_are_sent_side_by_side(cli, server):
    child({"http": "{{ env('SERVER') }}/{{ inputs.e.name }}"}, type="file")
    for name in "abcde":
        write(f"in/{name}", "")
    gate = server.hold()
    running = cli.start("run", parent({"glob": "in/*"}, input_mime_type="text/csv", parallel_execution=3))
    assert sorted(gate.wait(3)) == ["/a", "/b", "/c"]
    gate.release()
    running.wait()
    assert (len(server.paths), server.peak) == (5, 3)


def test_the_logs_of_an_entity_show_what_its_child_did(cli):
    child(SAY, {"assert": "inputs.e.n != '1'", "message": "not this one"})
    assert "Item 1: not this one" in fanfold.run(parent(numbered(3))).error
    printed = cli.run("logs", "--item", 1).stdout
    assert ('{"n":"1"}' in printed, "not this one" in printed, '{"n":"0"}' in printed) == (True, True, False)


def test_when_timeout_and_on_error_work_as_on_any_step():
    child({"sleep": "10m"})
    slow = step([1]) | {"timeout": "50ms", "on_error": [{"log": "gave up"}]}
    run = fanfold.run(workflow("parent", step([1], "never") | {"when": False}, slow))
    assert (run.state, said(run), "timed out" in run.error) == ("failed", ["gave up"], True)


def test_cancelling_ends_the_children_that_are_running(cli, server):
    child(SEND)
    gate = server.hold()
    running = cli.start("run", parent(numbered(5), parallel_execution=2))
    gate.wait(2)
    cli.run("cancel")
    running.wait(1)
    assert counts(fanfold.get().status()) == {"cancelled": 2, "pending": 3}


def test_the_workflow_must_be_named():
    with pytest.raises(fanfold.WorkflowError, match="needs 'workflow'"):
        fanfold.check(parent([1], workflow=None))


def test_only_a_select_gives_entities():
    child(SAY)
    with pytest.raises(fanfold.WorkflowError, match="SELECT"):
        fanfold.check(parent({"sparql": "ASK { ?s ?p ?o }", "on": write("graph.ttl", GRAPH)}))
