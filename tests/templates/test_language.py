import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from templates.support import AT, compiled, quick, render

from fanfold.errors import DataError, JournalError, Located, Position, WorkflowError
from fanfold.templates import HOST, Compiler, Dialect, find_field
from fanfold.templates.tree import Call, Const, Field, Function, Name, Output, Site
from fanfold.values import File, LazyList, Verbatim

SCOPE = {
    "item": {"ID": "007", "First Name": "Ada", "items": [3, 1, 2], "none": None, "price": Decimal("1.5")},
    "rows": [{"n": 2, "k": "b"}, {"n": 1, "k": "a", "extra": 0}, {"n": 3, "k": "b"}],
    "day": dt.date(2024, 2, 3),
}


class Numbers(LazyList):
    def __init__(self):
        self.given = 0

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        self.given += 1
        return {"n": range(1000)[index]}


class FakeHost:
    def __init__(self, folder):
        self.folder, self.observations = folder, 0

    def secret(self, name):
        if name != "key":
            raise DataError(f"no secret {name}", kind="secret")
        return "hush"

    def note_read(self, path):
        pass

    def observed(self):
        self.observations += 1


def located(text, line):
    source = Located(text)
    source.at = Position("other.yaml", line)
    return source


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("item.items", [3, 1, 2]),
        ("[item.id, item.first_name, item['first-name']]", ["007", "Ada", "Ada"]),
        ("(item.items[-1], item.items.0, item.items[1:], item.id[::-1])", [2, 3, [1, 2], "700"]),
        ("'9007199254740993.0' | int", 9007199254740993),
        ("item.id | int + 2 * 3 - 2 ** 2 // 3 % 5", 12),
        ("item.price * 2.0", Decimal(3)),
        ("'%03d-%s' % (7, 'a') ~ '-' * 2 ~ none ~ true", "007-a--true"),
        ("1 < 2 <= 2 and 4 not in item.items and not null", True),
        ("item.none or 'b' if rows else 'c'", "b"),
        ("[item.a.b | default(1), nope | d(2), item.none | default(3), item.none | default(4, true)]", [1, 2, None, 4]),
        ("[item.a is defined, item.id is defined, item.none is none, 4 is divisibleby 2]", [False, True, True, True]),
        ("[] | first | default('none')", "none"),
        ("rows | map(attribute='n') | select('gt', 1)", [2, 3]),
        ("rows | selectattr('extra', 'defined') | map(attribute='k') | map('upper') | join", "A"),
        ("rows | rejectattr('k', 'eq', 'a') | sum(attribute='n')", 5),
        ("rows | sort(attribute='k,n', reverse=true) | map(attribute='extra', default=9) | last", 0),
        ("rows | groupby('k') | map('first')", ["a", "b"]),
        ("[(rows | max(attribute='n')).n, item.items | min, rows | unique(attribute='k') | length]", [3, 1, 2]),
        ("range(5) | batch(2)", [[0, 1], [2, 3], [4]]),
        ("[1, [2, [3]]] | flatten | reverse", [3, 2, 1]),
        ("dict(b=1, a=2) | dictsort", [["a", 2], ["b", 1]]),
        ("[rows[0].items(), rows[0] | keys, rows[0].values()]", [[["n", 2], ["k", "b"]], ["n", "k"], [2, "b"]]),
        (
            "[item.get('id'), item.get('a', 1), 'a b'.split(), 'ab'.startswith(('x', 'a'))]",
            ["007", 1, ["a", "b"], True],
        ),
        ("[day.year, day.strftime('%d/%m')]", [2024, "03/02"]),
        ("['x' | int(0), 2.9 | int, '2.5' | float, 'No' | bool, 2.567 | round(1)]", [0, 2, 2.5, False, 2.6]),
        ("' ab cd ' | trim | title | replace('b', 1) | truncate(length=20)", "A1 Cd"),
        ("'%s=%.1f' | format('<a>', 1) | e", "&lt;a&gt;=1.0"),
        ("rows | tojson | fromjson == rows", True),
        ("['é' | b64encode, 'w6k' | b64decode, ('' | md5)[:4], ('' | sha256)[:4]]", ["w6k=", "é", "d41d", "e3b0"]),
        ("['a12' | regex_replace('[0-9]', '#'), 'a12' | regex_search('a(.)', 1)]", ["a##", "1"]),
    ],
)
def test_one_expression_gives_its_value(expression, expected):
    value = render(f"{{{{ {expression} }}}}", **SCOPE)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ item.items }} {{ item.none }}{{ day }}\n", "[3,1,2] 2024-02-03\n"),
        ("${#x} ${x%y} {#a\r\n{{ 1 }}{# gone #}{% raw %}{{ a }}{% endraw %}", "${#x} ${x%y} {#a\r\n1{{ a }}"),
        ("{% for r in rows if r.n > 1 %}{{ loop.index }}{{ r.k }}{{ ',' if not loop.last }}{% endfor %}", "1b,2b"),
        ("{% for k, v in rows[0].items() if v != 2 -%} {{ k }}={{ v }}{% endfor %}", "k=b"),
        ("{% for r in [] %}a{% else %}b{% endfor %}", "b"),
        ("{% if 0 %}a{% elif 1 %}b{% set n = 1 %}{% else %}c{% endif %}{{ n }}", "b1"),
        ("{% if 0 %}{% set day = 1 %}{% endif %}{{ day }}", "2024-02-03"),
        ("{% set n = 0 %}{% for r in rows %}{% set n = n + r.n %}{{ n }}{% endfor %}{{ n }}", "2130"),
        ("{% set t %}a{{ 1 }}{% endset %}{{ t | upper }}", "A1"),
    ],
)
def test_text_and_tags(source, expected):
    assert render(source, **SCOPE) == expected


def test_maps_and_lists_are_rendered_leaf_by_leaf_into_plain_types():
    source = {located("a", 1): [located("{{ n }}", 1), located("b", 1), 2.5, None], "k{{ n }}": "{{ n }}!"}
    value = render(source, n=1)
    assert value == {"a": [1, "b", 2.5, None], "k1": "1!"}
    assert {type(next(iter(value))), type(value["a"][1])} == {str}
    assert render(["{{ n }}", True], "text", n={}) == ["{}", "true"]


def test_data_is_not_rendered_again():
    assert render("{{ x }} {{ x | raw }}", x="{{ 1 }}") == "{{ 1 }} {{ 1 }}"


@quick
@given(st.lists(st.sampled_from([*"{}%# -a'\n\r", "{{", "{% raw %}", "{% endraw %}"])).map("".join))
def test_verbatim_text_renders_to_the_same_text(text):
    assert render(Verbatim(text)) == render(Verbatim(text), "shell") == text


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("item.itmes", "item has no field 'itmes'. Did you mean 'items'?"),
        ("itme", "unknown name 'itme'. Did you mean 'item'?"),
        ("rows[7]", "rows has no index 7"),
        ("item.none.a", "item.none is null"),
        ("item.id > 3", "cannot compare text and a number. Convert the text with `| int`"),
        ("item.id * 2", "cannot multiply text and a number"),
        ("item.id % 2", "| int"),
        ("1 / 0", "division by zero"),
        ("9 ** (9 ** 9)", "too large"),
        ("item.first_name | int", "'Ada' is not a number"),
        ("item.id | fromjson", "JSON is malformed"),
        ("day.upper()", "a date has no method upper()"),
        ("item.id.__class__", "has no field '__class__'"),
        ("[day] | map(attribute='__class__')", "has no field '__class__'"),
    ],
)
def test_a_render_fault_quotes_the_expression_and_its_line(expression, message):
    with pytest.raises(DataError) as caught:
        render({"a": located(f"{{{{ day }}}}\n{{{{ {expression} }}}} {{{{ day }}}}", 4), "b": "{{ day }}"}, **SCOPE)
    assert str(caught.value).startswith(f"other.yaml:5: in `{expression}`: ")
    assert message in str(caught.value)


def test_a_column_read_from_a_file_points_to_rows(tmp_path):
    with pytest.raises(DataError, match=r"item has no field 'text'\. .* set --rows"):
        render("{{ item.text }}", item=File.at(tmp_path))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ a b }}", "bad template syntax"),
        ("{{ a | uper }}", "unknown filter 'uper'. Did you mean 'upper'?"),
        ("{{ a | map('uper') }}", "Did you mean 'upper'?"),
        ("{{ secrets('a') }}", "Did you mean 'secret'?"),
        ("{{ a is defind }}", "Did you mean 'defined'?"),
        ("{{ a.format(1) }}", "unknown method 'format'"),
        ("{{ a | replace('x') }}", "wrong arguments for the filter 'replace'"),
        ("{{ now(1) }}", "wrong arguments"),
        ("{% include 'a' %}", "not supported"),
        ("{{ vars.a }}", "vars has no field 'a'"),
    ],
)
def test_a_load_fault_names_its_line(source, message):
    with pytest.raises(WorkflowError) as caught:
        compiled("\n" + source)
    assert str(caught.value).startswith("flow.yaml:11: ")
    assert message in str(caught.value)


def test_a_forgiving_match_must_be_unique():
    assert find_field([" User-ID ", 1], "user_id") == " User-ID "
    assert find_field(["ID", "Id"], "id") is None
    assert find_field(["ID", "id"], "id") == "id"


@pytest.mark.parametrize(("source", "expected"), [("n > 1", True), (" {{ n }}\n", 2), ("'{{' in 'a'", False), (0, 0)])
def test_a_condition_needs_no_braces(source, expected):
    assert Compiler().expression(source, AT).render({"n": 2}) == expected


def test_a_condition_that_is_text_is_refused():
    with pytest.raises(WorkflowError, match="always be true"):
        Compiler().expression("{{ n }} > 1", AT)


def test_reads_are_the_longest_static_paths():
    source = "{{ steps.a.json[0].b }}\n{% for r in rows %}{{ r.n }}{{ c }}{% endfor %}{{ d.e | default(f) or g[h] }}"
    assert [(".".join(read.path), read.at.line, read.guarded) for read in compiled(source).reads] == [
        ("steps.a.json", 10, False),
        ("rows", 11, False),
        ("c", 11, True),
        ("d.e", 11, True),
        ("f", 11, False),
        ("g", 11, True),
        ("h", 11, True),
    ]


def test_constant_means_that_it_renders_without_a_scope():
    assert all(compiled(source, variables={"a": 1}).constant for source in ("a", 1, ["{{ vars.a + 1 }}"]))
    assert not any(compiled(f"{{{{ {source} }}}}").constant for source in ("a", "now()", "secret('a')", "1 / 0"))


def test_variables_are_the_authors_text_and_the_data_in_them_is_spliced():
    variables = {"tool": "ls -l", "run": {"one": "{{ vars.tool }} {{ x }}"}, "words": ["sh", "-c", "ls {{ x }}"]}
    scope = {"x": "a b"}
    source = "{% for x in [1] %}{{ vars.run.one }}{% endfor %}"
    assert compiled(source, "shell", variables=variables).render(scope) == "ls -l 'a b'"
    assert compiled("{{ vars.words }}", "command", variables=variables).render(scope) == ["sh", "-c", "ls 'a b'"]


def test_variables_are_values_too():
    variables = {"a": "{{ n }}", "b": "{{ elsewhere }}", "table": {"x": [located("y", 1)]}}
    source = ["{{ vars.a + 1 }}", "{{ vars[name] }}", "{{ vars.table[key] }}", "{{ vars.c | default(0) }}"]
    assert compiled(source, variables=variables).render({"n": 1, "name": "a", "key": "x"}) == [2, 1, ["y"], 0]
    assert compiled("{{ vars }}", variables={"a": "{{ 1 }}"}).render({}) == {"a": 1}


def test_a_cycle_of_variables_is_refused():
    with pytest.raises(WorkflowError, match=r"vars.a -> vars.b -> vars.a"):
        Compiler(variables={"a": "x{{ vars.b }}", "b": ["{{ vars.a | upper }}"]})


def test_a_lazy_list_is_only_read_as_far_as_needed():
    numbers = Numbers()
    source = "{{ [xs | length, xs[-1].n, xs | selectattr('n') | map(attribute='n') | first] }}"
    assert render(source, xs=numbers) == [1000, 999, 1]
    assert numbers.given == 3
    assert render("{{ xs | sum(attribute='n') }}", xs=numbers) == 499500


def test_trouble_with_the_journal_is_no_fault_of_the_data():
    class Broken(Numbers):
        def __getitem__(self, index):
            raise JournalError("gone")

    with pytest.raises(JournalError):
        render("{{ xs[0] }}", xs=Broken())


@pytest.mark.parametrize("call", ["now()", "uuid()", "random()", "[1] | random", "env('NOPE', 1)", "exists('a')"])
def test_looking_outside_is_reported(call, tmp_path):
    host = FakeHost(tmp_path)
    compiled(f"{{{{ {call} }}}}").render({HOST: host})
    assert host.observations == 1


def test_secrets_come_from_the_host(tmp_path):
    scope = {HOST: FakeHost(tmp_path)}
    assert render("{{ secret('key') }}", **scope) == "hush"
    with pytest.raises(DataError, match=r"flow.yaml:10: .*no secret other") as caught:
        render("{{ secret('other') }}", **scope)
    assert caught.value.kind == "secret"


def test_text_from_data_is_not_a_path(tmp_path):
    (tmp_path / "a.txt").write_text("hello")
    scope = {HOST: FakeHost(tmp_path), "name": "a.txt", "found": File.at(tmp_path / "a.txt")}
    source = "{{ [read('a.txt'), read(vars.a), read(found), read(file(name)), found.stem] }}"
    assert compiled(source, variables={"a": "a.txt"}).render(scope) == ["hello"] * 4 + ["a"]
    for source in ("{{ read(name) }}", "{{ read(vars.a) }}"):
        with pytest.raises(DataError, match="never taken for a path"):
            compiled(source, variables={"a": "./{{ name }}"}).render(scope)


def test_another_dialect_brings_its_own_code_and_printing():
    def parse(source, at):
        foreign = Call(Function(lambda scope: [scope["x"]], scoped=True))
        return (source, Output(foreign, Site("js", at)), Output(Field(Name("a"), Const("b")), Site("a.b", at)))

    lenient = Dialect(
        parse=parse,
        parse_expression=lambda source, at: parse(source, at)[1],
        to_text=repr,
        field=lambda value, key, label: None,
        unknown=lambda scope, name: None,
    )
    assert compiled("echo ", "shell", dialect=lenient).render({"x": 1}) == "echo '[1]''None'"


def test_simple_templates_do_not_import_jinja():
    code = (
        "import sys; from fanfold.templates import Compiler; from fanfold.errors import Position;"
        "Compiler().template(['echo', 'a {{ item.id }}'], Position('f'), 'command'); print('jinja2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_duration_moves_a_time():
    noon = dt.datetime(2024, 2, 28, 12, tzinfo=dt.UTC)
    assert render("{{ t + duration('1d') - duration('90m') }}", t=noon) == noon.replace(day=29, hour=10, minute=30)
    assert render("{{ t.date() + 2 * duration('1d') }}", t=noon) == dt.date(2024, 3, 1)
    for source, message in [
        ("{{ t.date() - duration('1h') }}", "whole days"),
        ("{{ duration('x') }}", "not a duration"),
    ]:
        with pytest.raises(DataError, match=message):
            render(source, t=noon)


def test_a_file_knows_its_place_and_is_encoded_by_its_content(tmp_path):
    (tmp_path / "a").mkdir()
    (path := tmp_path / "a/b.tar.gz").write_bytes(b"\xff")
    file = File.at(path, root=tmp_path)
    assert render("{{ [f.parent, f.suffix, f.relative] }}", f=file) == [str(path.parent), ".gz", "a/b.tar.gz"]
    assert render("{{ f.relative }}", f=File.at(path)) == "b.tar.gz"
    assert render("{{ f | b64encode }} {{ f | md5 }}", f=file) == "/w== 00594fd4f42ba43fc1ca0427a0576295"


def test_no_filter_alters_a_value_on_the_way():
    assert render("{{ [1.1 | round(2, 'ceil'), 0.29 | round(2, 'floor')] }}") == [1.1, 0.29]
    assert render("{{ x | fromjson }}!", x="12345678901234567.89") == "12345678901234567.89!"
    for source in ("{{ 'caf%E9' | urldecode }}", "{{ '1e999999999' | fromjson | int }}"):
        with pytest.raises(DataError):
            render(source)
