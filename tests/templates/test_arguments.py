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


@pytest.mark.parametrize("command", ["rm -rf {{ x }}/*", "rm -rf {{ x }}*", "rm -rf work/{{ x }}*"])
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
