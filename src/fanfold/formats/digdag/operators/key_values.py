"""`param_get>` and `param_set>`, on the home's key-value store."""

from fanfold.errors import WorkflowError
from fanfold.formats.digdag.context import Lowered, Operator, in_order, storing
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.pieces import to_text
from fanfold.plan import Expr, Task
from fanfold.storage.key_values import Namespace
from fanfold.tasks import Context, kv

_NAMESPACE = "digdag"
_TTL_SECONDS = 90 * 86400


def lower_param_set(operator: Operator) -> Lowered:
    async def perform(values: dict[str, str], context: Context) -> None:
        def write(store: Namespace) -> None:
            for key, value in values.items():
                store.set(key, value, ttl_seconds=_TTL_SECONDS)

        await kv.transact(context, _NAMESPACE, write)

    return Lowered(Task(_pairs(operator), perform))


def lower_param_get(operator: Operator) -> Lowered:
    async def perform(names: dict[str, str], context: Context) -> dict[str, str]:
        def read(store: Namespace) -> dict[str, str]:
            return {name: found.value if (found := store.get(key)) else "" for key, name in names.items()}

        return await kv.transact(context, _NAMESPACE, read, writes=False)

    get = operator.step("^get", Task(_pairs(operator), perform), publish=storing(lambda scope, values: values))
    return Lowered(in_order(get), stores=True)


def _pairs(operator: Operator) -> Expr:
    keys = operator.keys
    own = {key: value for key, value in keys.local.items() if key != keys.key and key[:1] != "_" and value is not None}
    if not own:
        raise WorkflowError(f"{keys.key} needs at least one key beside it.", keys.at)
    return lambda scope: {key: to_text(value) for key, value in Options(keys, scope).value(own).items()}
