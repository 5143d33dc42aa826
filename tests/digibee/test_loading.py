import json

import pytest
from digibee.pipelines import block, choice, connector, do_while, for_each, generate, log, pipeline, rest, run, session
from support import write

import fanfold
from fanfold import api
from fanfold.errors import UsageError


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([for_each(jsonPath="$.a[?(@.b ==]")], r"bad JSONPath '\$\.a\[\?\(@\.b ==\]': expected a path"),
        ([for_each("onee")], "there is no track 'onee'. Did you mean 'one'"),
        ([for_each(onException="gone")], "there is no track 'gone'"),
        ([for_each("")], "needs 'onProcess'"),
        ([for_each(paralel=True)], "unknown key 'paralel'.*Did you mean 'parallel'"),
        ([for_each(parallel="maybe")], "parallel: 'maybe' is neither"),
        (
            [connector("jslt-connector")],
            "the connector 'jslt-connector' .* is not supported. .* --implement jslt-connector=",
        ),
        ([connector("foreach-connector")], "Did you mean 'for-each-connector'"),
        ([connector("session-management")], 'is a type of step.* Write "type": "session-management"'),
        ([{"name": "choice", "when": []}], 'is a type of step.* Write "type": "choice"'),
        ([{"type": "parallel"}], "the type 'parallel' of step"),
        (["text"], "a step must be a map"),
        ([block("start")], "the tracks go in a circle: start -> start"),
        ([choice(), log("x")], "nothing after a Choice"),
        ([choice({"jsonPath": "$[", "target": "one"})], "bad JSONPath"),
        ([choice(otherwise="gone")], "there is no track 'gone'"),
        ([session("PUT", "a", sessionType="GLOBAL")], "GLOBAL session is not supported"),
        ([do_while(iteration=0)], "iteration: "),
        ([log("{{ CONCATT(1) }}")], "unknown function CONCATT. Did you mean 'CONCAT'"),
        ([log("{{ DEFAULT(1) }}")], r"DEFAULT takes \(value, fallback\)"),
        ([log("{{ IF(true, 1) }}")], r"write it as IF\(condition"),
        ([log("{{ [1, x] }}")], "expected a value"),
        ([log("{{ message.a + 1 }}")], "there are no operators"),
        ([log("{{ message.a ")], "found the end"),
        ([log("{{ mesage.a }}")], "Did you mean 'message'"),
        ([log("{{ step.frist }}", doubleBracesAlias="first")], "Did you mean 'first'"),
        ([log("{{ account.crm }}")], "account.LABEL.FIELD"),
        ([log('{{ JSONPATH(message.$, "$[") }}')], "bad JSONPath"),
        ([rest("ftp://127.0.0.1")], "does not start with http"),
        ([rest("http://127.0.0.1", saveAsLocalFile=True)], "'saveAsLocalFile' is not supported"),
    ],
)
def test_a_fault_is_refused_at_load_with_its_line(steps, said):
    with pytest.raises(fanfold.WorkflowError, match=rf"^pipeline\.json:\d+: .*{said}"):
        fanfold.check(pipeline(*steps, one=[]))


def test_the_line_is_that_of_the_parameter(cli):
    write("p.json", '{"flowSpec": {"start": [\n{"name": "for-each-connector",\n"params": {\n"onProcess": "x"}}]}}')
    assert "p.json:4: there is no track 'x'" in cli.run("run", "p.json", code=2).stderr


def test_bad_json_is_called_that():
    with pytest.raises(fanfold.WorkflowError, match=r"p\.json:2: bad JSON"):
        fanfold.check(write("p.json", '{"flowSpec": {\n"start": [,]}}'))


def test_a_canvas_copy_loads_and_tracks_out_of_reach_are_not_checked():
    flow = {"disconnected-root:5f": [generate('"😀/\u2028"')], "spare": [connector("unheard-of")]}
    write("copy.json", json.dumps({"meta": {"5f": {"position": {"x": 1e30}}}, "flowSpec": flow}, indent="\t"))
    assert run("copy.json").outputs == "😀/\u2028"


def test_a_pipeline_needs_one_way_in():
    write("p.json", json.dumps({"flowSpec": {"disconnected-root:1": [], "disconnected-root:2": []}}))
    with pytest.raises(fanfold.WorkflowError, match="exactly one 'disconnected-root', and has 2"):
        fanfold.check("p.json")


def test_the_message_is_an_empty_object_by_default_and_the_policy_is_checked():
    assert fanfold.run(pipeline()).outputs == {}
    with pytest.raises(fanfold.UsageError, match="Did you mean 'current'"):
        run(pipeline(), policy="curent")


def test_what_has_no_effect_is_pointed_out():
    steps = ({**rest("http://127.0.0.1"), "accountLabel": "crm"}, generate("{oops"))
    account, text, trigger = api.prepare(pipeline(*steps, top={"triggerSpec": {"type": "scheduler"}})).plan.notices
    assert "the account 'crm' is not applied" in account
    assert "'{oops' is not JSON" in text
    assert "the scheduler trigger has no effect" in trigger


def test_a_file_may_be_the_tracks_alone_with_the_unset_keys_that_the_editor_writes():
    unset = {"onProcessTrack": None, "onExceptionTrack": None}
    tracks = {
        "start": [session("PUT", "a", params={}) | unset, for_each(jsonPath="$.a") | unset],
        "one": [generate({"success": True}) | unset],
    }
    ran = run(write("flowspec.json", json.dumps(tracks)), {"a": [1, 2]})
    assert ran.outputs == {"total": 2, "success": 2, "failed": 0}


def test_no_run_starts_without_an_account_that_a_step_reads():
    path = pipeline(for_each(), one=[log("{{ account.crm.token }}")])
    with pytest.raises(UsageError, match=r"(?s)nothing was run.*FANFOLD_SECRET_ACCOUNT_CRM_TOKEN"):
        run(path, [1])


def test_a_message_that_names_a_file_is_told_of_the_at_sign(cli):
    refused = cli.run("run", pipeline(log("x")), "-i", f"message={write('m.json', '{}')}", code=2)
    assert "To read that file, write @m.json." in refused.stderr
