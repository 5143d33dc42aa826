from hypothesis import settings
from hypothesis import strategies as st

from fanfold.errors import Position
from fanfold.templates import Compiler, Destination

AT = Position("flow.yaml", 10)
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)

_SYNTAX = [
    *"'\"\\$`;&|<>(){}[]*?!#~%=,.-/ \t\n\ré☃a0",
    "$(echo no)",
    "'''",
    '"""',
    "\nEOF\n",
    "--",
    "*/",
    "$$",
    "{{ x }}",
]
awkward = st.lists(st.sampled_from(_SYNTAX), max_size=8).map("".join)


def compiled(source, into="value", **options):
    return Compiler(**options).template(source, AT, Destination(into))


def render(source, into="value", **scope):
    return compiled(source, into).render(scope)
