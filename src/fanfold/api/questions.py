"""A question that a function puts to a model. The run carries it out, as a step with the `llm` task."""

from functools import partial
from typing import Any, NamedTuple

import msgspec

from fanfold.api.continuity import keep_called_variables
from fanfold.engine.calls import declared_step
from fanfold.errors import DataError, Failure, Position
from fanfold.formats import lowering
from fanfold.journal import Journal
from fanfold.plan import Cache, Step
from fanfold.tasks import find
from fanfold.tasks.python.annotations import restorer
from fanfold.tasks.python.plain import comparable
from fanfold.tasks.python.protocol import Declaration, Reply

_OPTIONS = "_options"  # in the step's scope


class Question(NamedTuple):
    declaration: Declaration
    options: dict[str, Any]  # of the task
    kind: Any  # the class that its schema was made of

    def identity(self) -> Any:
        task = find("llm")
        assert task
        return comparable({name: value for name, value in self.options.items() if name not in task.tuning})


async def ask(context: Any, question: Question) -> Reply:
    """On the run's event loop."""
    calls = context.calls
    step = calls.known_step(question.declaration, partial(_step_of, context.replay.run.journal))
    # A provider's batch takes hours, and should hold all items, not a window of them.
    suspends = question.options.get("mode") == "batch"
    return await calls.run(step, question.identity(), {_OPTIONS: question}, suspends=suspends)  # type: ignore[no-any-return]


def _step_of(journal: Journal, declaration: Declaration) -> Step:
    kind = find("llm")
    assert kind
    keep_called_variables(journal, kind.variables)
    task = lowering.task(kind, {}, Position(""))

    def request(scope: Any) -> Any:
        try:
            return msgspec.convert(scope[_OPTIONS].options, kind.options, strict=False)
        except msgspec.ValidationError as error:
            raise DataError(f"bad option: {lowering.explain(error)}") from None

    async def perform(options: Any, context: Any) -> Any:
        """An answer that the class's own checks reject is a failure too, and so can be asked for again."""
        output = await kind.perform(options, context)
        try:
            if restore := restorer(context.scope[_OPTIONS].kind):
                restore(output["json"])
        except DataError as error:
            raise Failure(str(error), kind="schema", output=output) from None
        return output

    age = declaration.cache
    cache = Cache(max_age_seconds=age, local=kind.local, on_hit=kind.on_cache_hit) if age else None
    return declared_step(declaration, msgspec.structs.replace(task, request=request, perform=perform, cache=cache))
