"""Results never replace a file that the run reads, that another step saves, or that has changed since."""

import os
from pathlib import Path

import pytest
from support import lines, write

import fanfold
from fanfold.cli.summary import summary

USERS = "id\n1\n2\n"
ASK = """{http: "{{ env('SERVER') }}/a"}"""
READERS = {
    "a query": f"""steps: [{{each: {{sql: "select id from 'users.csv'"}}, save: OUT, steps: [{ASK}]}}]""",
    "a query's glob": f"""steps: [{{each: {{sql: "from read_csv('u*.csv')"}}, save: OUT, steps: [{ASK}]}}]""",
    "a query's data": f"""
        inputs: {{path: {{default: users.csv}}}}
        steps: [{{each: {{sql: "from read_csv({{{{ inputs.path }}}})"}}, save: OUT, steps: [{ASK}]}}]""",
    "an earlier query": f"""steps: [{{sql: "from 'users.csv'"}}, {{each: [1], save: OUT, steps: [{ASK}]}}]""",
    "an earlier source": f"steps: [{{each: users.csv, steps: [{{set: 1}}]}}, {{each: [1], save: OUT, steps: [{ASK}]}}]",
    "an input": f"inputs: {{a: {{type: file, default: users.csv}}}}\nsteps: [{{each: [1], save: OUT, steps: [{ASK}]}}]",
    "read": f"""steps: [{{each: [1], save: OUT, steps: [{ASK}, {{set: "{{{{ read('users.csv') }}}}"}}]}}]""",
    "an earlier read": f"""
        steps: [{{set: "{{{{ read(file('users' ~ '.csv')) }}}}"}}, {{each: [1], save: OUT, steps: [{ASK}]}}]""",
    "a command": f"steps: [{{each: [1], save: OUT, steps: [{ASK}, {{run: grep 1 users.csv}}]}}]",
    "the outer source": f"""
        steps: [{{each: users.csv, steps: [{{each: [1], save: "{{{{ 'OUT' or item }}}}", steps: [{ASK}]}}]}}]""",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_the_run_reads_is_refused_before_any_item(flow, server, reader):
    write("users.csv", USERS)
    run = flow(READERS[reader].replace("OUT", "users.csv"))
    assert (run.state, server.paths, Path("users.csv").read_text()) == ("failed", [], USERS)
    assert "never replace" in run.error + str(run.status()["fanouts"])


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("source", ["users.csv", "flow.yaml"])
def test_a_link_to_such_a_file_is_refused_too(flow, server, link, source):
    write("users.csv", USERS)
    assert flow(READERS["a query"].replace("OUT", "other.csv")).state == "success"
    link(source, "out.csv")
    with pytest.raises(fanfold.FanfoldError, match="never replace"):
        fanfold.get().save("out.csv")
    assert "never replace" in flow(READERS["a query"].replace("OUT", "out.csv")).error


def test_a_file_that_an_item_turns_out_to_read_is_kept(flow):
    write("users.csv", USERS)
    run = flow("""steps: [{each: [users.csv], save: users.csv, steps: [{set: "{{ read(file(item)) }}"}]}]""")
    [saved] = run.status()["saved"]
    assert (Path("users.csv").read_text(), lines(saved)[0].split(",")[0]) == (USERS, "item")
    assert "users.csv was kept, since the run has read it" in summary(run.status())


def test_later_steps_may_read_the_saved_file_night_after_night(flow):
    text = """
        steps:
          - {id: first, each: [1], save: out.csv, steps: [{set: 1}]}
          - {each: out.csv, steps: [{sql: "from 'out.csv'"}, {run: cat out.csv}]}
    """
    assert [flow(text).state for _ in "ab"] == ["success"] * 2
    run = fanfold.retry(where="true", step="first", downstream=True)
    assert (run.state, run.status()["saved"]) == ("success", [os.path.abspath("out.csv")])


@pytest.mark.parametrize(
    "steps",
    [
        "[{each: [1, 2], steps: [{each: [1], save: all.csv, steps: [{set: 1}]}]}]",
        "[{each: [1], save: all.csv, steps: [{set: 1}]}, {each: [1], save: ./all.csv, steps: [{set: 1}]}]",
    ],
)
def test_two_saves_of_one_file_are_refused_at_load(flow, steps):
    with pytest.raises(fanfold.WorkflowError, match=r"all\.csv"):
        flow(f"steps: {steps}")


def test_either_arm_may_save_one_file(flow):
    each = "[{each: [1], save: all.csv, steps: [{set: 1}]}]"
    assert flow(f"steps: [{{if: true, then: {each}, else: {each}}}]").state == "success"


def test_the_second_item_that_names_a_file_fails_before_its_effects(flow, server):
    inner = f"""{{each: [1], save: "{{{{ item }}}}.csv", steps: [{ASK}]}}"""
    run = flow(f"steps: [{{each: [a, b, a], concurrency: 1, steps: [{inner}]}}]")
    assert ([row.state for row in run.results()], len(server.paths)) == (["success", "success", "failed"], 2)
    assert "a.csv too" in list(run.results())[2].error


@pytest.mark.parametrize("change", ["an edit", "a newer run"])
def test_a_file_that_has_changed_since_is_kept_and_the_results_go_beside_it(flow, change):
    text = "steps: [{each: [ITEM], save: out.csv, steps: [{run: test -e ok}]}]"
    old = flow(text.replace("ITEM", "old"))
    write("ok", "")
    if change == "an edit":
        write("out.csv", "my notes\n")
    else:
        flow(text.replace("ITEM", "new"))
    write("flow.yaml", text.replace("ITEM", "old"))
    before, beside = lines("out.csv"), f"out-{old.id[-6:]}.csv"
    for where in (None, "true"):
        said = summary(fanfold.retry(old, where=where).status())
        assert (lines("out.csv"), sorted(map(str, Path().glob("out*")))) == (before, [beside, "out.csv"])
        assert f"out.csv was kept, since it has changed since the run saved it. The results are in {beside}." in said
    assert "success" in lines(beside)[1]
    with pytest.raises(fanfold.FanfoldError, match="has changed since"):
        old.save("out.csv")
