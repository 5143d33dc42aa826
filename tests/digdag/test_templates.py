import pytest
from support import write

from fanfold.errors import WorkflowError
from fanfold.formats.digdag import javascript

HEAD = """
timezone: America/New_York
_export:
  n: 2
  half: 1.0
  words: [a, b]
  deep: {x: {y: 1}}
  greeting: hello ${who}
  who: ${task_name}
"""
SPRING = "moment('2031-03-08 12:00:00')"  # the day before the clocks go forward

TEXTS = {
    "${n + 1} ${half} ${words} ${deep} ${n > 1}": '3 1 ["a","b"] {"x":{"y":1}} true',
    "[${deep.missing}${null}${undefined}] ${typeof nothing} ${words.length} ${words[1]}": "[] undefined 2 b",
    "$$ $${n} ${'$'}{n} ${n": "$ $2 ${n} ${n",
    "${secret:a.${n}} ${path:-none}": "${secret:a.2} ${path:-none}",
    "${{a: {b: n}}.a.b} ${'a1b22'.replaceAll('[0-9]+', '-')} ${\"it's\".replace(/'/g, n)}": "2 a-b- it2s",
    "${greeting.slice(0, 11)} ${words.map(function (w) { return w + n }).join()}": "hello +main a2,b2",
    "${leaked = 1} ${typeof leaked}": "1 undefined",
    "${session_time} ${session_date_compact} ${session_local_time} ${session_tz_offset} ${session_unixtime}": (
        "2031-03-04T00:00:00-05:00 20310304 2031-03-04 00:00:00 -0500 1930366800"
    ),
    "[${last_executed_session_date}] ${typeof last_session_date} ${timezone}": "[] undefined America/New_York",
    "${moment(session_time).format()} ${moment(session_time).utc().format()} ${moment(session_time)}": (
        '2031-03-04T00:00:00-05:00 2031-03-04T05:00:00Z "2031-03-04T05:00:00.000Z"'
    ),
    f"${{{SPRING}.add(1, 'days').format()}} ${{{SPRING}.add(24, 'h').format()}}": (
        "2031-03-09T12:00:00-04:00 2031-03-09T13:00:00-04:00"
    ),
    f"${{{SPRING}.add(1, 'd').diff({SPRING}, 'days')}} ${{{SPRING}.add(1, 'd').diff({SPRING}, 'hours')}}": "1 23",
    "${moment('2031-03-09 02:30').format('HH:mm Z')} ${moment('2031-11-02 01:30').format('Z')}": "03:30 -04:00 -04:00",
    "${moment('2031-01-31').add(1, 'month').format('L')} ${moment('2032-02-29').subtract({years: 1}).date()}": (
        "02/28/2031 28"
    ),
    "${['week', 'isoWeek', 'quarter', 'hour'].map(u => moment('2031-05-07T10:20').startOf(u).format('M/D H:mm'))}": (
        '["5/4 0:00","5/5 0:00","4/1 0:00","5/7 10:00"]'
    ),
    "${moment('2031-02-10').endOf('month').format('YYYY-MM-DD HH:mm:ss.SSS')}": "2031-02-28 23:59:59.999",
    "${moment('04/03/31 3:05 pm', 'DD/MM/YY h:mm A').format('dddd ddd d MMM Do [at] hh A ZZ, LLL')}": (
        "Tuesday Tue 2 Mar 4th at 03 PM -0500, March 4, 2031 3:05 PM"
    ),
    "${moment.unix(86400).utcOffset(9).format()} ${moment.utc('20310304').unix()} ${moment(5).format('x X')}": (
        "1970-01-02T09:00:00+09:00 1930348800 5 0"
    ),
    "${moment('2031-07-15').diff('2031-03-16', 'months')} ${moment('2031-02-30').format()}": "3 Invalid date",
    f"${{[{SPRING}.isBefore('2031-03-09'), {SPRING}.isAfter('2031-03-08', 'day'), {SPRING}.isSame('2031-03', 'M')]}}": (
        "[true,false,true]"
    ),
    "${new Date(2031, 6, 1, 8).toISOString()} ${new Date(session_time).getHours()} ${new Date(0)}": (
        '2031-07-01T12:00:00.000Z 0 "1970-01-01T00:00:00.000Z"'
    ),
    "${new Date('2031-07-01T08:00:00').getTimezoneOffset()} ${String(new Date('2031/07/01 08:00'))}": (
        "240 Tue Jul 01 2031 08:00:00 GMT-0400"
    ),
}


def test_expressions_print_as_in_digdag(dig):
    tasks = "".join(f"+t{number}:\n  echo>: |-\n    {text}\n" for number, text in enumerate(TEXTS))
    assert dict(zip(TEXTS, dig(HEAD + tasks, session="2031-03-04").said, strict=True)) == TEXTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${greting}", "main.dig:11: in `${greting}`: unknown variable 'greting'. Did you mean 'greeting'?"),
        ("${deep.z.y}", "main.dig:11: in `${deep.z.y}`: TypeError: cannot read property 'y' of undefined"),
        ("${moment().add(1, 'fortnight')}", "moment has no unit 'fortnight'"),
        ("${(function f() { return f() })()}", "Maximum call stack size exceeded"),
    ],
)
def test_a_faulty_expression_fails_its_task_with_its_line(dig, text, message):
    assert message in dig(f"{HEAD}+a:\n  echo>: |\n    {text}\n", "failed").error


def test_an_endless_loop_is_stopped(dig, monkeypatch):
    monkeypatch.setattr(javascript, "LIMIT_SECONDS", 0.2)
    error = dig("+a:\n  echo>: ${(function () { for (;;); })()}", "failed").error
    assert error.startswith("main.dig:2:")
    assert "endless loop" in error


def test_a_syntax_error_in_a_query_file_is_refused_at_load(dig):
    write("q.sql", "select 1\nwhere ${1 +}")
    with pytest.raises(WorkflowError, match=r"q\.sql:2: in `\$\{1 \+\}`: SyntaxError"):
        dig("+a: {td>: q.sql}")


def test_variables_win_in_order_and_local_keys_stay_local(dig):
    write("params.yml", "a: file\nb: file\nm: {x: file, y: file}")
    ran = dig(
        """
        _export: {c: export, path: "${b}/x", d: outer}
        +group:
          _export: {path: "${path}/y", m: {z: "${x}"}, x: top}
          +task:
            d: ${d}-local
            if>: ${d == 'outer-local'}
            _do:
              echo>: ${a} ${b} ${c} ${d} ${m} ${path}
        """,
        params=["b=p", "c=p", "m.y=p"],
        params_file="params.yml",
    )
    assert ran.said == ['file p export outer {"x":"file","y":"p","z":"top"} p/x/y']


def test_variables_that_define_each_other_fail_clearly(dig):
    error = dig('_export: {a: "${b}", b: "${a}"}\n+t: {echo>: "${a}"}', "failed").error
    assert "unknown variable 'a'" in error


def test_data_that_looks_like_a_template_arrives_unchanged_in_a_called_workflow(dig):
    items = ["{{ 6*7 }}", "${1+1}", "{% x", "$$"]
    write("tasks.py", f"import digdag\ndef make(): digdag.env.store(items={items})\ndef on(v): digdag.env.store(w=v)")
    write("show.dig", "_export: {again: '${w}'}\n+show: {echo>: '${again}'}\n+js: {echo>: '${again + \"\"}'}")
    ran = dig("""
        +make: {py>: tasks.make}
        +each:
          for_each>: {v: "${items}"}
          _do:
            +pass: {py>: tasks.on}
            +call: {call>: show}
        """)
    assert ran.said == [item for item in items for _ in range(2)]


@pytest.mark.parametrize("script", ["printf '%s' ${v}", 'printf %s "${v}"', "printf %s '${v.trim()}'", "${command}"])
def test_data_stays_one_word_in_a_shell(dig, script):
    text = "a  'b' \"c\" $(echo d); `echo e` *"
    ran = dig(f"_export:\n  command: printf %s ${{v}} | cat\n+a:\n  sh>: |\n    {script}", params=[f"v={text}"])
    assert ran.said == [text]


def test_the_authors_text_stays_code_through_loops_and_expressions(dig):
    ran = dig(
        """
        _export: {words: [one, two]}
        +a:
          for_each>: {command: [echo a; echo b]}
          _do:
            sh>: |
              ${command}; printf '%s\\n' ${words.join(' ')} ${v == 'x' ? '| sort -r' : ''}
        """,
        params=["v=x"],
    )
    assert ran.said == ["a", "b", "two", "one"]


def test_data_is_a_command_only_when_trusted(dig):
    workflow, params = "+run:\n  sh>: ${command}", ["command=echo a b"]
    assert "--trust-data +main+run" in dig(workflow, "failed", params=params).error
    assert dig(workflow, trust_data=("+run",), params=params).said == ["a b"]


def test_what_the_author_left_empty_is_no_word_but_a_null_cell_is_one(dig):
    ran = dig(
        """
        _export: {flag: , options: {a: 1}}
        +a:
          td_for_each>: {data: "select null as cell ${options.where}"}
          _do:
            sh>: printf '[%s]' ${flag} ${options.b} ${undefined} ${td.each.cell} end
        """,
        td_on=":memory:",
    )
    assert ran.said == ["[][end]"]


def test_a_map_of_the_authors_prints_its_nulls(dig):
    text = "_export: {maps: [{from: a, to: null}]}\n+a:\n  for_each>: {map: '${maps}'}\n  _do: {echo>: '${map}'}"
    assert dig(text).said == ['{"from":"a","to":null}']
