"""An operator that the user's function stands in for."""

from typing import Any

from fanfold.formats.digdag import needed_secrets
from fanfold.formats.digdag.context import Lowered, Operator, in_order, storing
from fanfold.formats.digdag.frame import Variables, merge
from fanfold.formats.digdag.options import Options
from fanfold.formats.implementations import Implementation
from fanfold.values import Scope


def lower_implemented(operator: Operator, function: Implementation) -> Lowered:
    keys = operator.keys
    needed_secrets.need_named(operator, keys.local)

    def properties(scope: Scope) -> Variables:
        options = Options(keys, scope, reveals=True)
        defaults = options.find(keys.family)
        own = {name: value for name, value in keys.local.items() if name not in (keys.key, "_retry", "_secrets")}
        given = merge(defaults if isinstance(defaults, dict) else {}, own)
        return {"_command": options.value(operator.command), **options.value(given)}

    def params(scope: Scope, returned: Any) -> Variables:
        return returned if isinstance(returned, dict) else {}

    return Lowered(in_order(operator.step("^call", function.task(properties), publish=storing(params))), stores=True)
