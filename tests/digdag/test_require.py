import pytest
from real.treasure import DROP
from support import write

import fanfold
from fanfold.errors import WorkflowError

CHILD = """
timezone: Asia/Tokyo
+say:
  echo>: ${task_name} ${session_time} ${typeof outer} ${typeof n != 'undefined' && n || ''}
"""


def test_a_required_workflow_has_its_own_session_and_runs_once_for_it(dig):
    write("child.dig", CHILD)
    ran = dig(
        """
        _export: {outer: 1}
        +first: {require>: child}
        +same: {require>: child, params: {n: ignored}}
        +later:
          loop>: 2
          _do:
            require>: child
            session_time: ${moment(session_time).add(i + 1, 'days').format()}
            params:
              n: ${i}
        +again: {require>: child, rerun_on: all, params: {n: again}}
        """,
        session="2031-03-04",
    )
    assert ran.said == [
        "+child+say 2031-03-04T09:00:00+09:00 undefined ",
        "+child+say 2031-03-05T09:00:00+09:00 undefined 0",
        "+child+say 2031-03-06T09:00:00+09:00 undefined 1",
        "+child+say 2031-03-04T09:00:00+09:00 undefined again",
    ]


def test_a_failure_passes_to_all_who_require_the_session(dig):
    write("child.dig", "+a: {echo>: tried}\n+b: {fail>: broken}")
    tasks = "+a: {require>: child, ignore_failure: true}\n+b: {require>: child, ignore_failure: true, rerun_on: failed}"
    ran = dig(tasks + "\n+c: {require>: child}", "failed")
    assert (ran.said, "already failed" in ran.error) == (["tried", "tried"], True)


def test_two_that_require_a_session_share_it_also_across_a_kill(cli, server):
    gate = server.hold("/slow")
    write("child.dig", f"+a: {{http>: {server.url}/charge}}\n+b: {{http>: {server.url}/slow}}")
    each = f"{{+need: {{require>: child}}, +go: {{http>: {server.url}/after}}}}"
    run = cli.start("run", write("main.dig", f"_parallel: true\n+a: {each}\n+b: {each}"))
    gate.wait()
    run.kill()
    gate.release()
    cli.run("resume")
    assert server.paths == ["/charge", "/slow", "/slow", "/after", "/after"]


def test_another_project_is_a_folder_beside_this_one(dig):
    task = "+a: {require>: child, project_name: other}"
    with pytest.raises(WorkflowError, match="there is no project 'other'"):
        dig(task)
    write("../other/child.dig", "+a: {call>: inner}")
    write("../other/inner.dig", "+a: {echo>: there}")
    assert dig(task).said == ["there"]


def test_a_workflow_that_requires_its_own_session_fails(dig):
    assert "requires itself" in dig("+a: {require>: main}", "failed").error


def test_params_that_were_data_stay_data(dig):
    write("child.dig", "+a:\n  sh>: ${command}")
    assert dig("+a: {require>: child, params: {command: echo mine}}").said == ["mine"]
    task = '+a: {require>: child, params: {command: "${given}"}}'
    assert "--trust-data +main+a+child+a" in dig(task, "failed", params=["given=echo theirs"]).error
    assert dig(task, trust_data=["+main+a+child+a"], params=["given=echo theirs"]).said == ["theirs"]


def test_a_missing_file_that_may_never_be_reached_is_a_notice(dig):
    text = "+a:\n  if>: ${go}\n  _do: {call>: absent}"
    dig(text, params=["go=false"])
    assert "there is no file absent" in fanfold.api.prepare("main.dig").plan.notices[0]
    assert "had no file absent" in dig(text, "failed", params=["go=true"]).error


def hosted(more: str = "", id: str = "7") -> str:
    return f"+a:\n  require>: audience\n  project_name: cdp_audience_{id}\n  {more}"


def test_treasure_data_runs_its_own_projects_once_a_session(dig, td):
    td.projects = {"cdp_audience_1": True, "cdp_audience_2": True, "cdp_audience_3": True}
    td.fault("/api/attempts", DROP)
    text = """
        timezone: Asia/Tokyo
        +each:
          td_for_each>: buyers.sql
          database: shop
          _do: {require>: audience, project_name: "cdp_audience_${td.each.id}", params: {who: "${td.each.name}"}}
        """
    dig(text, session="2031-03-04")
    dig(text, session="2031-03-04")
    assert [(each["workflowId"][-1], each["sessionTime"], each["params"]["who"]) for each in td.attempts] == [
        (id, "2031-03-03T15:00:00Z", name) for id, name in zip("123", ("Ada", "Bo", "Cy"), strict=True)
    ]


def test_a_hosted_session_that_failed_runs_again_only_on_request(dig, td):
    td.projects = {"cdp_audience_7": False}
    assert "audience of cdp_audience_7 failed on Treasure Data" in dig(hosted("rerun_on: all"), "failed").error
    td.projects = {"cdp_audience_7": True}
    dig(hosted(), "failed")
    dig(hosted("ignore_failure: true"))
    assert len(td.attempts) == 1
    dig(hosted("rerun_on: failed"))
    assert [each["success"] for each in td.attempts] == [False, True]
    assert "has no project 'cdp_audience_8'" in dig(hosted(id="8"), "failed").error


def test_data_is_no_template_for_the_server_that_hosts_a_project(dig, td):
    td.projects = {"cdp_audience_7": True}
    assert "--trust-data" in dig(hosted('params: {a: "${given}"}'), "failed", params=["given=${1}"]).error
    assert td.attempts == []
    with pytest.raises(WorkflowError, match="only Treasure Data has that project"):
        dig(hosted(), td_on="shop.duckdb")
