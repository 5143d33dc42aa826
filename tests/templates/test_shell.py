import subprocess
import sys

import pytest
from hypothesis import example, given
from templates.support import awkward, compiled, quick, render

from fanfold.errors import DataError, WorkflowError

# A script, and what it prints, with @ for the data.
EXACT = [
    ("printf '[%s]' {{ x }}", "[@]"),
    ("printf '[%s]' a{{ x }}{{ x }}b", "[a@@b]"),
    ("printf '[%s]' 'a {{ x }} \"b'", '[a @ "b]'),
    ('printf "[%s]" "it\'s {{ x }} \\" b"', "[it's @ \" b]"),
    ('v=1; printf "[%s]" "$v{{ x }}" $v{{ x }}', "[1@][1@]"),
    ('printf "[%s]" "${{ x }}" "C:\\{{ x }}" ${{ x }} \\{{ x }} "\\\\{{ x }}"', "[$@][C:\\@][$@][\\@][\\@]"),
    ('printf "[%s]" "$(printf "%s." "$(printf %s. {{ x }})")"', "[@..]"),
    ('v={{ x }}; printf "[%s]" "$v"', "[@]"),
    ('v=abc; printf "[%s]" ${#v} ${v%c} "${v#"a"}" $((1 + (2))) `echo 4` {{ x }}', "[3][ab][bc][3][4][@]"),
    ("# it's {{ x }}\nprintf '[%s]' a#b {{ x }} # \"{{ x }}", "[a#b][@]"),
    ("printf '[%s]' \\\n  {{ x }} 2>&1", "[@]"),
    ("v=1; cat <<EOF\n$v{{ x }} it's \\$\n{{ x }}\nEOF", "1@ it's $\n@\n"),
    ("cat <<'EOF'\n$v `a` \\ \\\n{{ x }}\n${{ x }}\nEOF", "$v `a` \\ \\\n@\n$@\n"),
    ("cat <<-EOF\n\t{{ x }}\n\tEOF", "@\n"),
    ("cat <<A; cat <<\\B\n'{{ x }}\nA\n\"{{ x }}\nB\nprintf %s {{ x }}", "'@\n\"@\n@"),
    ("cat <<EOF\n$(printf %s. {{ x }} '{{ x }}' \"{{ x }}\")\nEOF", "@.@.@.\n"),
    ("printf %s \"$(cat <<'EOF'\n{{ x }}.\nEOF\n)\"", "@."),
    ('printf %s "$(case {{ x }} in {{ x }}) printf %s. {{ x }};; *) echo no;; esac)"', "@."),
    ('for v in {{ x }} b; do printf "[%s]" "$v"; done', "[@][b]"),
    ('f() { printf "[%s]" "$1"; }; if [ {{ x }} = {{ x }} ]; then f {{ x | option }}; fi', "[@]"),
    ("sh -c 'printf %s \"$1\"' -- {{ x }} | cat", "@"),
    ("env V={{ x }} sh -c 'printf %s \"$V\"'", "@"),
    ("printf '[%s]' {% for v in [x, 1] %}{{ v }} {% endfor %}", "[@][1]"),
    ("printf %s {% if true %}'{% else %}\"{% endif %}{{ x }}'", "@"),
    ("printf %s {{ x if false else '\"' | raw }}{{ x }}\"", "@"),
]
UNCERTAIN = [
    "echo $(( {{ x }} + 1 ))",
    "echo $[{{ x }}]",
    "(( n = {{ x }} ))",
    "for ((i = 0; i < {{ x }}; i++)); do :; done",
    "let n={{ x }}",
    "declare -i n={{ x }}",
    "a[{{ x }}]=1",
    "a=([{{ x }}]=1)",
    "[[ {{ x }} -eq 1 ]]",
    "n={{ x }}; echo $((n + 1))",
    'v={{ x }}; eval "echo $v"',
    "echo `echo {{ x }}`",
    "echo ${v:-{{ x }}}",
    "echo $'{{ x }}'",
    "echo $'\\'' {{ x }}",
    "eval echo {{ x }}",
    "eval \"$(printf 'echo %s' {{ x }})\"",
    "trap 'rm {{ x }}' EXIT",
    "sh -c 'echo {{ x }}'",
    "sudo -u me bash -o pipefail -ec 'echo {{ x }}'",
    "ssh host ls {{ x }}",
    "ls | xargs -n 1 sh -c 'echo {{ x }}'",
    "echo {{ x }} | xargs -I % sh -c 'echo %'",
    "echo echo {{ x }} | sh",
    "echo echo {{ x }} | (sh)",
    "{ echo a; echo echo {{ x }}; } | tee log | bash -s",
    "sh <<EOF\necho {{ x }}\nEOF",
    "cat <<'EOF' | sh\necho {{ x }}\nEOF",
    "bash <<< 'echo {{ x }}'",
    "bash <(echo echo {{ x }})",
    "python3 -c 'print(\"{{ x }}\")'",
    "python - <<EOF\nprint('{{ x }}')\nEOF",
    "printf -v {{ x }} a",
]


def output_of(*command):
    return subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout.decode()


@pytest.mark.parametrize("shell", ["sh", "bash"])
@quick
@given(awkward)
@example("EOF")
@example("\ta\n\tEOF\n")
@example("")
def test_a_real_shell_gets_the_same_characters(shell, x):
    script = "\n".join(source for source, _ in EXACT)
    assert output_of(shell, "-c", render(script, "shell", x=x)) == "".join(out for _, out in EXACT).replace("@", x)


@quick
@given(awkward)
def test_bash_arrays_and_conditions_take_any_text(x):
    script = 'a=(1 {{ x }}); [[ ${a[1]} == {{ x }} && -n a ]] && cat <(printf %s "${a[1]}") - <<< {{ x }}'
    assert output_of("bash", "-c", render(script, "shell", x=x)) == f"{x}{x}\n"


@pytest.mark.parametrize("script", UNCERTAIN)
def test_only_plain_words_pass_where_quoting_is_not_enough(script):
    assert "42" in render(script, "shell", x=42)
    with pytest.raises(DataError, match=r"raw.*--trust-data STEP") as caught:
        render(script, "shell", x="a b")
    assert caught.value.kind == "splice"


@pytest.mark.parametrize(
    "command",
    [
        *(f"{before}{{{{ x }}}} a" for before in ("", "a; ", "a && ", "a | ", "a\n", "! ", "V=1 ", ">f ", "./bin/")),
        *(f"{before} '{{{{ x }}}}'" for before in ("sudo -u me", "env -i V=1", "exec", "timeout 5", "eval", "sh -c")),
        "if a; then {{ x }}; fi",
        "echo $({{ x }})",
        "echo `{{ x }}`",
        "case a in a) {{ x }};; esac",
        "sh <<EOF\n{{ x }}\nEOF",
        ["{{ x }}", "a"],
        ["env", "V=1", "{{ x }}"],
        ["bash", "-c", "{{ x }}"],
    ],
)
def test_data_as_the_command_is_refused_at_load(command):
    with pytest.raises(WorkflowError, match=r"flow.yaml:1\d: .*command itself.*--trust-data"):
        compiled(command, "command")


def test_data_as_the_command_in_a_branch_is_refused_when_it_is_taken():
    script = compiled("{% if a %}echo {% endif %}{{ x }}", "shell")
    assert script.render({"a": True, "x": "ls"}) == "echo 'ls'"
    with pytest.raises(DataError, match=r"`x`.*command itself"):
        script.render({"a": False, "x": "ls"})


@pytest.mark.parametrize("command", ["echo {{ x }}", ["echo", "{{ x }}"]])
def test_nul_is_refused(command):
    with pytest.raises(DataError, match="NUL"):
        render(command, "command", x="a\0b")


def test_trusted_data_is_code():
    assert render("{{ x | raw }} {{ x }}", "shell", x="ls -l") == "ls -l 'ls -l'"
    assert render("{% set c = x | raw %}{{ c }}", "shell", x="ls -l") == "ls -l"
    assert render("{{ x | raw }}", "command", x=["sleep", 1]) == ["sleep", "1"]
    assert compiled("{{ x }}; {{ x }}", "shell", trust_data=True).render({"x": "ls -l"}) == "ls -l; ls -l"


def test_words_of_a_list_are_not_quoted():
    assert render(["echo", "-{{ x }}", 5, ""], "command", x="a 'b'") == ["echo", "-a 'b'", "5", ""]
    assert render(["python", "a.py", "-c", "{{ x }}"], "command", x="'")[-1] == "'"


@pytest.mark.parametrize(
    "command",
    [
        ["env", "V=1", "/bin/sh", "-ec", "printf %s {{ x }}"],
        ["{{ shell | raw }}", "-c", "--", 'printf %s "{{ x }}"'],
        [sys.executable, "-S", "-c", "print('{{ x }}', end='')"],
    ],
)
def test_code_in_a_list_is_spliced_for_its_interpreter(command):
    x = 'it\'s "$HOME" `a` \\n\n'
    assert output_of(*render(command, "command", x=x, shell="bash")) == x


@pytest.mark.parametrize("command", [["ssh", "host", "ls", "{{ x }}"], ["node", "-e", "f('{{ x }}')"]])
def test_code_in_a_list_for_other_interpreters_takes_plain_words(command):
    with pytest.raises(DataError, match="plain word"):
        render(command, "command", x="a'b")
