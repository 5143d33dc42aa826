import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from templates.support import awkward, compiled, quick, render

from fanfold.errors import DataError
from fanfold.templates import JINJA


@pytest.mark.parametrize(
    "command",
    [
        ["sort", "{{ x }}", "a.txt"],
        ["sort", "{{ empty }}{{ x }}"],
        ["sort", "{{ x[0] }}o"],
        ["sort", "{{ x }}", "--"],
        ["sudo", "--", "sort", "{{ x }}"],
        ["timeout", "{{ x }}", "echo"],
        ["sh", "-c", "sort {{ x }}"],
        ["sort", "{{ ['a', x] | words }}"],
        "sort {{ x }}",
        "sort ''\"{{ x }}\".txt",
        "echo -- $(sort {{ x }})",
        "echo `sort {{ x }}`",
        "sh -c 'sort {{ x }}'",
        "{% if x %}sort {{ x }}{% endif %}",
        "sort {{ ['a', x] | words }}",
    ],
    ids=str,
)
def test_data_is_not_taken_for_an_option(command):
    for x in ("-ovictim.txt", "--help"):
        with pytest.raises(DataError, match=r"Put `--` before it, or add `\| option`"):
            render(command, "command", x=x, empty="")
    assert render(command, "command", x="a.txt", empty="")
    assert compiled(command, "command", dialect=replace(JINJA, strict=False)).render({"x": "-o", "empty": ""})


@pytest.mark.parametrize(
    "command",
    [
        "sort -- a {{ x }}",
        "sort {{ x | option }}",
        "sort {{ x | option if x else 'a' }}",
        "sort {{ [x] | words | option }} {{ [x] | option | words }}",
        "sort ./{{ x }} --output={{ x }} > {{ x }}",
        "env A=1 /bin/echo {{ x }}; printf %s {{ x }}; test {{ x }}; [ {{ x }} ]",
        ["sort", "--", "{{ x }}"],
        ["sort", "{{ x | option }}"],
    ],
    ids=str,
)
def test_where_data_may_look_like_an_option(command):
    assert "-r" in str(render(command, "command", x="-r"))


@pytest.mark.parametrize(
    "command",
    [
        ["rm", "-rf", "/work/{{ x }}"],
        ["sudo", "/bin/rm", "-rf", "--", "work/{{ empty }}{{ x }}/cache"],
        ["sh", "-c", "rm -rf work/{{ x }}"],
        ["curl", "-X", "DELETE", "https://example.com/users/{{ x }}?force={{ empty }}"],
        "rm -rf $HOME/'{{ x }}'",
        "rsync -a --delete {{ 'new' }}/ www/{{ x }}/",
        "{% if not empty %}find work/{{ x }} -delete{% endif %}",
        "cd work/{{ x }} && rm -rf ./*",
        ["mv", "work/{{ x }}", "trash/"],
        "git rm -r work/{{ x }}",
        "tar czf old.tgz --remove-files work/{{ x }}",
        ["rm", "-rf", "{{ 'work/' ~ x }}"],
        "rm -rf \"{{ 'work' ~ empty ~ '/' ~ x }}\"",
        'aws s3 rm --recursive "s3://lake/{{ x }}"',
    ],
    ids=str,
)
def test_data_does_not_make_a_path_name_its_parent(command):
    for x in ("", ".", "..", "/", "./", "a/../.."):
        with pytest.raises(DataError, match="the command would act on something else"):
            render(command, "command", x=x, empty="")
    for x in ("a", "a/b/", "./a", ".a", "a..b"):
        assert x in str(render(command, "command", x=x, empty=""))
    assert compiled(command, "command", dialect=replace(JINJA, strict=False)).render({"x": "", "empty": ""})


@pytest.mark.parametrize(
    "command", ["rm -rf {{ x }}/*", "rm -rf {{ x }}*", "rm -rf work/{{ x }}*", "rm work/c_{{ x }}*", "rm *{{ x }}*.pdf"]
)
def test_empty_data_does_not_widen_a_pattern(command):
    with pytest.raises(DataError, match="the command would act on something else"):
        render(command, "command", x="")
    assert render(command, "command", x="a")


@pytest.mark.parametrize(
    "command",
    [
        "rm -f {{ x }} work/a{{ x }} {{ '../a' }}/b",
        "rm -rf work{% if x %}/{{ x }}{% endif %}",
        "mkdir -p out/{{ x }}; sed s/a/{{ x }}/; echo https://example.com/{{ x }}",
        "curl https://example.com/search?in=/{{ x }}",
    ],
)
def test_where_data_may_be_empty(command):
    assert render(command, "command", x="")


@pytest.mark.parametrize(
    ("command", "harmless", "harmful"),
    [
        (
            ["psql", "-c", "delete from t where n = '{{ x }}'"],
            ['Ann "A" Lee', "O''Neil", ""],
            ["' or ''='", "a\\", "'''"],
        ),
        ("mysql -e \"select 'it''s', '{{ x }}'\"", ["a; b"], ["O'Neil"]),
        ("sudo sqlite3 a.db 'delete from t where id = {{ x }}'", ["7", "-1.5"], ["1 or 1", "1--", ""]),
        (["duckdb", "-c", 'drop table "{{ x }}"'], ["it's"], ['a"; drop table "b']),
        ("awk '$1 == \"{{ x }}\" { print }' a.txt", ["O'Neil & Co"], ['"; system("id"); "', "a\\n"]),
        (["sed", "-i", "s|NAME|{{ x }}|g", "a.txt"], ["a/b c", ""], ["R&D", "a|b", "\\1"]),
        (["curl", "-d", '{"to": "{{ x }}", "cents": 1}', "h"], ["O'Neil"], ['a", "cents": 99, "b": "', "a\nb"]),
        (["curl", "-d", '{"cents": {{ x }}}', "h"], ["12.5", "null"], ['1, "to": "eve"', "1,5", ""]),
        (["curl", "-d", '{"ids": [{{ x }}]}', "h"], ['1, "a"', ""], ['1], "to": ["eve"']),
        (["jq", '{"value": .{{ x }} }'], ["a.b"], ["a, b: env"]),
        (["psql", "-c", "delete from t where id IN ({{ x }})"], ["1,2, 3"], ["1) or (true", "select id", ""]),
        (["psql", "-c", "insert into t values ({{ x }}) -- it's\n, ('{{ x }}', {{ x }})"], ["1"], ["1,5"]),
        (["psql", "-c", "/* it's */ delete from t where id = {{ x }}"], ["1"], ["1 or true"]),
        (["sqlite3", "a.db", ".import {{ x }} t"], ["in/a.csv"], ["a.csv other"]),
        (["awk", "$2 ~ /{{ x }}/ { print }"], ["New York", "a@b.c"], ["/ || /"]),
        (["awk", "{ print $1 / {{ x }} / 2 }"], ["3"], ["1; exit"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_data_is_not_code_for_a_program_that_reads_its_argument(command, harmless, harmful):
    for x in harmless:
        assert render(command, "command", x=x)
    for x in harmful:
        with pytest.raises(DataError, match=r"would be read as|outside quotes in"):
            render(command, "command", x=x)


@pytest.mark.parametrize(
    "command",
    [
        ["curl", "-d", '{"to": {{ x | tojson }}}', "h"],
        ["curl", "-d", "{{ {'to': x} | tojson }}", "h"],
        ["psql", "-v", "name={{ x }}", "-f", "sql/{{ x }}.sql", "host=h dbname={{ x }}", "-c", "{{ x }}"],
        ["psql", "-c", "select {{ x | raw }}"],
        ["psql", "-f", "./My Files/{{ x }}", "--set=name={{ x }} Jr"],
        "awk 1 ${HOME}/{{ x }}; psql -f $HOME/{{ x }}",
        ["awk", "-v", "name={{ x }}", "{ print name }", "in/{{ x }}"],
        ["sed", "s/a/b/", "logs/{{ x }}", "2024/s/{{ 'a' }}"],
        ["git", "commit", "-m", "[{{ x }}] Add '{{ x }}'"],
    ],
    ids=str,
)
def test_an_argument_that_is_a_value_takes_any_data(command):
    assert render(command, "command", x='O\'Neil "&" a/b')


@quick
@given(awkward)
def test_a_joined_path_is_one_word(x):
    script = "printf '[%s]' {{ 'a/' ~ x }} \"{{ 'a/' ~ x ~ '.b' }}\" {{ 'a b/' ~ x }} $unset{{ 'a/' ~ x }}"
    printed = subprocess.check_output(["sh", "-c", render(script, "command", x=x)]).decode()
    assert printed == f"[a/{x}][a/{x}.b][a b/{x}][a/{x}]"


def test_a_joined_url_does_not_name_its_parent():
    url = "{{ base ~ '/users/' ~ x ~ '?in=/' ~ empty }}"
    for x in ("", None, ".", "..", "a/../.."):
        with pytest.raises(DataError, match="the URL would name something else"):
            render(url, "url", base="http://h", x=x, empty="")
    assert render(url, "url", base="http://h", x="a%20b/c", empty="") == "http://h/users/a%20b/c?in=/"


def test_a_negative_number_and_a_dash_are_no_options():
    assert render(["seq", "{{ a }}", "{{ b }}"], "command", a=-5, b="-") == ["seq", "-5", "-"]


def test_the_error_names_the_expression_at_fault():
    with pytest.raises(DataError, match="in `a`: '-r'"):
        render(["cp", "{{ a }}", "{{ b }}"], "command", a="-r", b="b")


@quick
@given(st.lists(awkward, max_size=3))
def test_each_element_is_one_word(x):
    assert render(["printf", "{{ x | words }}", "end"], "command", x=x) == ["printf", *x, "end"]
    script = "printf '[%s]' {{ x | words }} end"
    for argv in (["sh", "-c", render(script, "command", x=x)], render(["sh", "-c", script], "command", x=x)):
        assert subprocess.check_output(argv).decode() == "".join(f"[{word}]" for word in [*x, "end"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ('ls "{{ x | words }}"', "part of another word"),
        ('ls "a {{ x | words }} b"', "part of another word"),
        ("ls in/{{ x | words }}", "part of another word"),
        (["ls", "in/{{ x | words }}"], "part of another word"),
        (["timeout", "{{ x | words }}", "ls"], "the command itself"),
        ("{{ x | words }}", "the command itself"),
        ("ls {{ x[0] | words }}", "takes a list"),
    ],
    ids=str,
)
def test_words_stand_alone_among_the_arguments(command, message):
    with pytest.raises(DataError, match=message):
        render(command, "command", x=["5", "rm"])


@pytest.mark.parametrize("shell", ["/bin/sh", "bash", "[bash, -o, pipefail, -c]"])
@pytest.mark.parametrize(("first", "state"), [("", "failed"), ("set +e; ", "success")])
def test_a_script_stops_at_the_first_command_that_fails(flow, tmp_path, shell, first, state):
    (kept := tmp_path / "kept").touch()
    run = flow(f"steps: [{{run: '{first}cp {kept} missing/; rm {kept}', shell: {shell}}}]")
    assert (run.state, kept.exists()) == (state, state == "failed")
    assert state == "success" or "`set +e`" in run.status()["error"]
