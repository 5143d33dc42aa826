import datetime as dt
import re
import subprocess
from decimal import Decimal
from unittest.mock import Mock

import pytest

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats.java_time import format_time, parse_time
from fanfold.formats.kestra.pebble import dialect
from fanfold.templates import HOST, Compiler, Destination
from fanfold.templates.tree import Function
from fanfold.units import zone

VARIABLES = {
    "outer": "<{{ vars.inner }}>",
    "inner": "{{ n }}",
    "foreign": "{{ ref( }}",
    "say": "printf '%s|' {{ hostile }}",
    "payload": '{"text": "{{ hostile }}"}',
    "by": {"eu": "{{ n + 1 }}"},
}
HOSTILE = """a "b" 'c' $(echo d); {{ n }}"""
SCOPE = {
    "n": 5,
    "nothing": None,
    "xs": [3, 1, 2],
    "m": {"a-b": 1, "7": None},
    "price": Decimal("1.10"),
    "big": {"id": 2**64 + 1, "name": "x"},
    "at": dt.datetime(2025, 3, 29, 22, 30, 5, 120000, dt.UTC),
    "hostile": HOSTILE,
}


class Host:
    observations = 0

    def observed(self):
        self.observations += 1

    def secret(self, name):
        return f"secret of {name}"


def compiled(source, into=Destination.VALUE):
    return Compiler(
        dialect({"read": Function(lambda path: path)}, Mock(read_file=lambda path, namespace, at: "{{ 1 + 1 }}")),
        variables=VARIABLES,
    ).template(source, Position("flow.yaml", 10), into)


def render(source, into=Destination.VALUE, host=None):
    return compiled(source, into).render({**SCOPE, HOST: host or Host()})


def table(text):
    return [tuple(part.strip() for part in line.split(" =>")) for line in text.strip().splitlines()]


EXPRESSIONS = r"""
[9 / 2, -9 / 2, -9 % 2, 9.0 / 3, 1 + 2 * 3 - 1] => [4,-4,-1,3.0,6]
price + 0.2 => 1.30
'v' + 1 + 2 => v12
[xs + 4, xs + [5], xs - 1, xs - [1, 2], (1 + 2) * 3, 'a'..'c'] => [[3,1,2,4],[3,1,2,5],[3,2],[3],9,["a","b","c"]]
['a' < 'b', nothing contains 1, at.year, 2.9 | number('INT'), nothing | merge([1])] => [true,false,2025,2,[1]]
['2025-03-29T23:00:00+01:00' | date('iso_sec'), '2025-03-29' | timestampMilli] => ["2025-03-29T22:00:00Z",1743206400000]
[render(vars.outer, recursive=n > 9), render(vars.outer, recursive=n < 9)] => ["<{{ n }}>","<5>"]
absent.x ?? 'y' | upper => Y
'a' ~ 'b' | upper => AB
1 + xs | length => 4
[nothing ?? 1, nothing ??? 1, absent ??? 1, n ?? absent] => [1,null,1,5]
[1 == '1', 1 equals 1.0, true == 1, n >= 5 and not false, '' or 0] => [false,true,false,true,false]
n > 9 ? absent : n > 4 ? 'mid' : 'low' => mid
[xs contains 2, xs contains [1, 9], m contains 'a-b', 'abc' contains 'bc'] => [true,false,true,true]
[absent is defined, nothing is defined, nothing is null, ' ' is empty] => [false,false,true,true]
[n is odd, n is not even, xs is iterable, m is map, '{' is json] => [true,true,true,true,false]
[m['a-b'], m[7], xs[1], {'k': {'j': 1}}.k] => [1,null,1,{"j":1}]
"n is #{n + 1}, \"so\"" => n is 6, "so"
[1..3, range(4, 0, -2), min(2, 1), max(xs)] => [[1,2,3],[4,2,0],1,3]
nothing | upper | jq('.') =>
[absent | default('d'), '' | default('d'), 0 | default('d'), nothing | length] => ["d","d",0,0]
[xs | first, xs | last, 'abc' | last, xs | sort, xs | rsort, xs | reverse] => [3,2,"c",[1,2,3],[3,2,1],[2,1,3]]
[m | keys, m | values, xs | slice(1, 2), xs | chunk(2)] => [["a-b","7"],[1,null],[1],[[3,1],[2]]]
[[1, [2]], 3] | flatten | merge([4]) | join('-') => 1-[2]-3-4
['a.b..' | split('\.'), 'a,b,c' | split(',', 2), 'ab' | split('')] => [["a","b"],["a","b,c"],["a","b"]]
['12' | number + 1, '1.5' | number, '2' | number('FLOAT'), -2 | abs] => [13,1.5,2.0,2]
['o neill mcX' | title, 'ab C' | capitalize, ' Crème  fraîche!' | slugify] => ["O Neill McX","Ab C","creme-fraiche"]
['abcdefgh' | abbreviate(6), 'ab' | startsWith('a'), 'ab' | endsWith('a')] => ["abc...",true,false]
['a.b' | replace({'.': '-'}), 'k=v' | replace({'(.)=(.)': '$2$1'}, regexp=true)] => ["a-b","vk"]
['a/b/c' | substringBefore('/'), 'a/b/c' | substringAfterLast('/'), 'a' | substringAfter('/')] => ["a","c",""]
['a b&' | urlencode, 'a+%26' | urldecode, 'é' | base64encode | base64decode] => ["a+b%26","a &","é"]
'' | md5 => d41d8cd98f00b204e9800998ecf8427e
[m | toJson, m | toIon] | join(' ') => {"a-b":1,"7":null} {'a-b':1,'7':null}
{'k': 1} | yaml | nindent(2) | toJson => "\n  k: 1\n  "
[fromJson('{"a":1} {"a":2}').a, fromIon('{a:1.50} {a:2}').a, yaml('a: [x]').a] => [1,1.50,["x"]]
'[7,8]' | jq('.[1]') => [8]
big | jq('.id, .name + "y", ([1, 2] | add)') => [18446744073709551617,"xy",3]
n | jq('env, $ENV, $ENV.PATH') => [{},{},null]
at => 2025-03-29T22:30:05.120Z
at | date => 2025-03-29T22:30:05.120000Z
at | date('EEE d MMM yy, h a', timeZone='Asia/Tokyo') => Sun 30 Mar 25, 7 AM
'31/01/2024' | dateAdd(1, 'MONTHS', 'iso_local_date', existingFormat='dd/MM/yyyy') => 2024-02-29
at | dateAdd(1, 'DAYS', 'iso_sec', 'Europe/Paris') => 2025-03-30T23:30:05+02:00
at | dateAdd(24, 'HOURS', 'iso_sec', 'Europe/Paris') => 2025-03-31T00:30:05+02:00
at | timestamp | date('sql') => 2025-03-29 22:30:05.000000
secret('TOKEN') => secret of TOKEN
secret(key='TOKEN', namespace='system') => secret of TOKEN
[nanoId() | length, nanoId(3, 'a'), id() | length] => [21,"aaa",22]
' a/B.c '.trim().replace('/', '_').toLowerCase().split('[.]')[0].substring(1) => _b
['ab'.startsWith('a'), 'ab'.contains('c'), 'ab'.length(), 'a1'.replaceAll('[0-9]', '<$0>')] => [true,false,2,"a<1>"]
['a12' | regexMatch('[0-9]'), 'a12' | regexExtract('a(.)', 1), 'a' | regexExtract('b')] => [true,"1",null]
'a12' | regexReplace(regex='([0-9])', replacement='$1;') => a1;2;
[dayOfWeek(at), dayOfMonth(at), monthOfYear('2025-01-06'), hourOfDay('2025-01-06T23:00+02:00')] => ["SATURDAY",29,1,23]
[isWeekend(at), isDayWeekInMonth(at, 'saturday', 'LAST'), at > '2025-03-29T23:00:00+01:00'] => [true,true,true]
vars.outer ~ vars.foreign => <{{ vars.inner }}>{{ ref( }}
[render(vars.outer), renderOnce(vars.outer), render(vars.outer, recursive=false)] => ["<5>","<{{ n }}>","<{{ n }}>"]
[render(vars.by['e' ~ 'u']), vars.by.eu, render('{{ n }}'), vars.absent ?? 0] => ["6","{{ n + 1 }}","5",0]
"""
TAGS = """
{% if n < 0 %}a{% elseif n %}b{% else %}c{% endif %} => b
{% for x in xs %}{{ loop.index }}{{ x }}{{ loop.last ? '' : ',' }}{% endfor %} => 03,11,22
{% for e in m %}{{ e.key }};{% endfor %}{% for x in [] %}{% else %}none{% endfor %} => a-b;7;none
{% set t = 0 %}{% for x in xs %}{% for y in xs %}{% set t = t + x %}{% endfor %}{% endfor %}{{ t }} => 18
a {{- n -}} b {#- note -#} c }} => a5bc }}
{% raw %}{{ n }}{% endraw %}{% verbatim %}{% x %}{% endverbatim %} => {{ n }}{% x %}
{% filter upper | replace({'A': 'z'}) %}ab{{ n }}{% endfilter %} => zB5
{{ tag(1) }}{% macro tag(n, end='!') %}<{{ n }}{{ end }}>{% endmacro %}{{ tag(2, end='') | length }}{{ n }} => <1!>35
{% block top %}{{ n }}{% endblock top %}{{ block('top') }} => 55
{% if false %}{{ absent }}{{ vars.absent }}{% endif %}ok => ok
"""
REFUSED = """
{{ n | uper }} => unknown filter 'uper'. Did you mean 'upper'?
{{ n is od }} => unknown test 'od'. Did you mean 'odd'?
{{ rendr(n) }} => unknown function 'rendr'. Did you mean 'render'?
{% include 'x' %} => unknown tag 'include'
{{ n | date(zone='x') }} => wrong arguments for the filter date
{{ n | date('yyyy-bb') }} => unknown letter 'b'
{{ n | jq('.[') }} => the jq program is not valid
{{ n | jq('import "a" as a; .') }} => the jq program is not valid
{{ range(end=1, 2) }} => an argument without a name cannot follow
{% endif %} => no open tag takes `endif`
{{ block('top') }} => the name of a block of this template
{% macro f(a) %}{% endmacro %}{{ f(b=1) }} => wrong arguments for the macro f
{% raw %}x => never closed by `{% endraw %}`
{{ xs.size() }} => Java methods
{% if n %}x => never closed by `{% endif %}`
{{ 'a }} => a string is never closed
{{ n + }} => expected a value, but found `}}`
{% macro f() %}{{ f() }}{% endmacro %} => uses itself
"""
FAILING = """
absent => unknown name 'absent'
m.A_B => m has no field 'A_B'
xs[3] => xs has no index 3
vars.Outer => vars has no field 'Outer'
nothing or true => a condition must be
'2' * 2 => Convert text with `| number`
'[1]' | join => If it is JSON, parse it with fromJson()
'{}'.a => If it is JSON, parse it with fromJson()
xs | values => expected a map
xs.contains(1) => is for text
'ab'.substring(0, 3) => only 2 characters
xs | chunk(0) => a size of at least 1
xs | slice(2, 1) => cannot slice from 2 to 1
'1x' | number => '1x' is not a number
1 | number('SHORT') => unknown number type 'SHORT'
-'1' => Convert text with `| number`
range(1, 2, 0) => cannot be 0
1..2000000 => at most 1,000,000 numbers
'*' | base64decode => not Base64
yaml('a: [') => not valid YAML
'soon' | date => Give its pattern as existingFormat
at | date(locale='fr') => English only
at | date(timeZone='Mars') => unknown time zone 'Mars'
1 / 0 => division by zero
big | jq('.id % 10') => cannot compute exactly
n | jq('pow(.; 26)') => cannot compute exactly
'{' | jq('.') => jq failed
fromJson('{a:1}') => use fromIon()
at | dateAdd(1, 'DAY') => Did you mean 'DAYS'?
"""


@pytest.mark.parametrize(("expression", "text"), table(EXPRESSIONS))
def test_an_expression_prints_as_text(expression, text):
    assert render(f"{{{{ {expression} }}}}") == text


@pytest.mark.parametrize(("source", "text"), table(TAGS))
def test_tags_shape_the_text(source, text):
    assert render(source) == text


@pytest.mark.parametrize(("source", "said"), table(REFUSED))
def test_a_faulty_template_is_refused_at_load_with_its_line(source, said):
    with pytest.raises(WorkflowError, match=f"flow.yaml:11: .*{re.escape(said)}"):
        compiled(f"first line\n{source}")


@pytest.mark.parametrize(("expression", "said"), table(FAILING))
def test_a_bad_value_fails_only_when_it_is_evaluated(expression, said):
    template = compiled(f"{{{{ {expression} }}}}")
    with pytest.raises(DataError, match=re.escape(said)):
        template.render(SCOPE)


def test_data_is_never_rendered():
    assert render("{{ render(hostile) }}") == HOSTILE
    assert render("{{ render(vars.say) }}").endswith(HOSTILE)


@pytest.mark.parametrize(
    "source", ["{{ render(vars.say) }}", "{% macro say(x) %}printf '%s|' \"{{ x }}\"{% endmacro %}{{ say(hostile) }}"]
)
def test_the_authors_text_is_code_and_data_in_it_is_one_word(source):
    assert subprocess.check_output(["sh", "-c", render(source, Destination.SHELL)], text=True) == f"{HOSTILE}|"


def test_a_body_is_json_if_the_rendered_variable_is():
    assert render("{{ render(vars.payload) }}", Destination.BODY) == render("{{ {'text': hostile} }}").replace(
        ":", ": "
    )


@pytest.mark.parametrize(
    ("call", "shape"), [("now('yyyy')", r"20\d\d"), ("uuid()", r"[\da-f-]{36}"), ("randomInt(3, 4)", "3")]
)
def test_the_clock_and_randomness_are_reported_to_the_host(call, shape):
    host = Host()
    assert re.fullmatch(shape, render(f"{{{{ {call} }}}}", host=host))
    assert host.observations == 1


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("yyyyMMddHHmmssZ", "20241230150405+0530"),
        ("EEEE, MMMM d, uuuu 'at' hh:mm:ss a XXX", "Monday, December 30, 2024 at 03:04:05 PM +05:30"),
        ("yy-DDD''H:m:s[.SSS] VV", "24-365'15:4:5.000 Asia/Kolkata"),
    ],
)
def test_java_patterns_write_and_read_a_time(pattern, text):
    moment = dt.datetime(2024, 12, 30, 15, 4, 5, tzinfo=zone("Asia/Kolkata"))
    assert format_time(moment, pattern) == text
    assert parse_time(text, pattern) == moment


def test_java_patterns_count_weeks_from_sunday_and_hours_from_one():
    moment = dt.datetime(2024, 12, 30, 0, 4, tzinfo=zone("-03:00"))
    assert format_time(moment, "YYYY-ww e QQQ kk G O X") == "2025-01 2 Q4 24 AD GMT-3 -03"


@pytest.mark.parametrize("text", ["30/02/2024", "1/2/2024", "01/02/2024 "])
def test_text_that_does_not_fit_a_java_pattern_is_refused(text):
    with pytest.raises(ValueError, match="does not match the date pattern"):
        parse_time(text, "dd/MM/yyyy")


@pytest.mark.parametrize(
    ("into", "source", "text"),
    [
        ("sql_text", """in ('{{ ["o'h", 'b'] | join("','") }}')""", "in ('o''h','b')"),
        ("sql_text", "in ({{ xs | join(separator=', ') }}{{ nothing | join(',') }})", "in (3, 1, 2)"),
        ("sql_text", "in ({{ n > 1 ? xs | join(', ') : 0 }})", "in (3, 1, 2)"),
        ("sql_text", """'{{ ['a', 'b'] | join(hostile | slice(6, 7)) }}'""", "'a''b'"),
        ("sql_text", """'{{ "o'h ''" | replace({"'": "''"}) }}' '{{ "a''b" }}'""", "'o''h ''''' 'a''''b'"),
        ("json", """[{{ xs | join(',') }}, "{{ ['a"', 'b'] | join('","') }}"]""", '[3,1,2, "a\\"","b"]'),
        ("json", r"""["{{ 'a"' | replace({'"': '\"'}) }}", "{{ 'b\n' }}"]""", r'["a\"", "b\\n"]'),
        ("shell", "ls {{ ['a b', 'c;d'] | join(' ') }}", "ls 'a b' 'c;d'"),
        ("html", "{{ ['<', 'b'] | join('<br>') }}", "&lt;<br>b"),
    ],
)
def test_what_an_author_quotes_by_hand_is_quoted_once(into, source, text):
    assert render(source, into) == text


def test_the_members_of_a_join_are_still_data():
    with pytest.raises(DataError, match="only be a number or a plain name"):
        render("in ({{ [1, hostile] | join(',') }})", Destination.SQL_TEXT)
