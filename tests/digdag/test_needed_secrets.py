from pathlib import Path

import pytest
from support import write

import fanfold

FIRST = "+first: {sh>: touch ran}\n"


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("{td>: {data: select 1}, database: a}", "td.apikey"),
        ("{td_ddl>: , drop_databases: [a]}", "td.apikey"),
        ("{td_run>: 1}", "td.apikey"),
        ("{loop>: 2, _do: {call>: child}}", "td.apikey"),
        ("{require>: audience, project_name: cdp_audience_1}", "td.apikey"),
        ("{td_run>: 1, _secrets: {td: other}}", "other.apikey"),
        ("{td_load>: load.yml, table: a.b}", "source"),
        ("{td>: {data: select 1}, result_settings: {key: '${secret:out}'}}", "out"),
        ("{s3_wait>: a/b}", "aws.secret_access_key"),
        ("{pg>: {data: select 1}, password_override: mine}", "pg.mine"),
        ("{sh>: 'echo ${secret:word}'}", "word"),
        ("{py>: a.b, _env: {A: '${secret:word}'}}", "word"),
        ("{_export: {url: 'http://127.0.0.1:9/${secret:hook}'}, +b: {http>: '${url}'}}", "hook"),
    ],
)
def test_nothing_runs_without_a_secret_that_a_task_needs(dig, task, name):
    write("child.dig", "+a: {td_run>: 1}")
    write("load.yml", "in: {password: '${secret:source}'}")
    with pytest.raises(fanfold.UsageError, match=rf"\.dig:\d: the secret '{name}' is not set"):
        dig(f"{FIRST}+a: {task}")
    assert not Path("ran").exists()
    fanfold.api.prepare("main.dig")  # a check needs none


@pytest.mark.parametrize(
    "rest",
    [
        "+a: {if>: false, _do: {td_run>: 1}}",
        "_error: {call>: to_td}",
        "_export: {place: here}\n+a: {call>: 'to_${place}'}",
    ],
)
def test_the_secret_of_a_task_that_may_never_be_reached_is_a_notice(dig, rest):
    write("to_td.dig", "+a: {td_run>: 1}")
    write("to_here.dig", "+a: {echo>: here}")
    dig(FIRST + rest)
    (notice,) = fanfold.api.prepare("main.dig").plan.notices
    assert "the secret 'td.apikey' is not set" in notice


def test_a_workflow_that_is_called_in_a_branch_and_after_it_needs_its_secrets(dig):
    write("child.dig", "+a: {td_run>: 1}")
    with pytest.raises(fanfold.UsageError, match="is not set"):
        dig("+a: {if>: false, _do: {call>: child}}\n+b: {call>: child}")


def test_a_retry_needs_the_secrets_of_the_tasks_that_are_left(dig, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_WORD", "open-sesame")
    ran = dig("+a: {sh>: test -e go && touch ran}\n+b: {sh>: 'echo ${secret:word}'}", "failed")
    monkeypatch.delenv("FANFOLD_SECRET_WORD")
    write("go", "")
    with pytest.raises(fanfold.UsageError, match="the secret 'word' is not set"):
        fanfold.retry(ran.run.id)
    assert not Path("ran").exists()
