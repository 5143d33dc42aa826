"""Templates: compiled once to plain functions, with data spliced to suit where it goes."""

from fanfold.templates.access import find_field
from fanfold.templates.compiler import Compiler, Template
from fanfold.templates.expressions import Read
from fanfold.templates.host import HOST, Host
from fanfold.templates.jinja import JINJA
from fanfold.templates.splice import Destination
from fanfold.templates.splice.sql import Query
from fanfold.templates.tree import Dialect

__all__ = [
    "HOST",
    "JINJA",
    "Compiler",
    "Destination",
    "Dialect",
    "Host",
    "Query",
    "Read",
    "Template",
    "find_field",
]
