"""What a user of xargs or GNU parallel types is answered with what to type instead."""

import json

import pytest
from support import lines, write


@pytest.mark.parametrize(
    ("arguments", "given", "advice"),
    [
        (["-", "--", "GPU={{ slot }}", "printenv", "GPU"], "a\n", "Put `env` before it"),
        (["-", "--", "echo", "out/{{", "item", "}}"], "a\n", "Quote it, as in '{{ item }}'"),
        (["-", "--", "echo", "{{ item }}", "--dry-run"], "a\n", "Move it before `--`"),
        (["-", "--", "echo", "{{ item }}", "--sample", "2"], "a\n", "Move it before `--`"),
        (["--", "echo", "{{ item }}"], "a\n", "- for standard input"),
        (["-", "--", "echo", "{{ item }}"], "a\0b\0", "-0 reads the names"),
        (["-", "--", "echo", "{{ item.stem }}"], "a.txt\n", "the format `paths`"),
    ],
)
def test_a_slip_gets_advice(cli, arguments, given, advice):
    result = cli.run("each", *arguments, stdin=given, code=1 if "paths" in advice else 2)
    assert advice in result.stderr and not result.stdout


def test_a_warning_about_the_arguments_is_an_event(cli):
    said = cli.run("each", "-", "--log-format", "json", "--", "true", stdin="a\n").stderr
    assert [json.loads(line)["event"] for line in said.splitlines()] == ["notice", "started", "ended"]


def test_a_dry_run_with_nothing_to_show_says_so(cli):
    assert "no command" in cli.run("each", write("none.txt", ""), "--dry-run", "--", "echo", "{{ item }}").stderr


def test_a_stream_whose_pipe_gives_only_its_tail_goes_on_with_a_key(cli):
    job, action = ("each", "-", "--stream", "--format", "jsonl", "--resume"), ("--", "echo {{ item.id }} >> done")
    cli.run(*job, *action, stdin='{"id": 1}\n{"id": 2}\noops\n', code=2)
    tail = '{"id": 2}\n{"id": 3}\n'
    said = cli.run(*job, *action, stdin=tail, code=2).stderr
    assert "add a 'key'" in said and "finish the stored items" not in said
    cli.run(*job, "--key", "item.id", *action, stdin=tail)
    assert sorted(lines("done")) == ["1", "2", "3"]
