"""`slack>` of the plugin digdag-slack, on the HTTP task."""

import html

from fanfold.formats.digdag import needed_secrets
from fanfold.formats.digdag.context import Lowered, Operator, in_order
from fanfold.formats.digdag.operators.templated import templated
from fanfold.formats.digdag.operators.yaml_templates import parse_yaml
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import word
from fanfold.formats.digdag.pieces import Piece
from fanfold.formats.lowering import constant
from fanfold.plan import Policy, Task
from fanfold.tasks import http
from fanfold.tasks.http.request import HttpOptions
from fanfold.templates import Destination
from fanfold.values import Scope, to_json

_TIMEOUT_SECONDS = 30


def lower_slack(operator: Operator) -> Lowered:
    keys, message = operator.keys, templated(operator, "message", (".yml", ".yaml"))
    needed_secrets.need_named(operator, operator.written("webhook_url"))

    def request(scope: Scope) -> HttpOptions:
        options = Options(keys, scope)
        options.need("webhook_url", word)
        payload = parse_yaml([*map(_without_markup, options.parts(message.find(options)))], f"the message of {keys.at}")
        if not isinstance(payload, dict) or not payload.keys() & {"text", "attachments", "blocks"}:
            raise options.error(keys.key, "the message needs 'text', 'attachments' or 'blocks'.")
        url = Options(keys, scope, reveals=True).into(Destination.URL, options.source("webhook_url"))
        return HttpOptions(url=url, method="POST", form={"payload": to_json(payload).decode()})

    def is_undelivered(scope: Scope) -> bool:
        """The plugin lets the workflow go on after that."""
        return scope["error"]["kind"] in ("http", "network", "timeout")

    policy = Policy(timeout_seconds=constant(_TIMEOUT_SECONDS), allow_failure=is_undelivered)
    return Lowered(in_order(operator.step("^post", Task(request, http.perform), policy, digest=message.digest)))


def _without_markup(piece: Piece) -> Piece:
    """So that data can mention no one, and hide no link."""
    return piece if isinstance(piece, str) else (type(piece[0])(html.escape(piece[0], quote=False)), piece[1])
