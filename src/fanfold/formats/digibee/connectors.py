"""The components that only pass their params on: JOLT, Email, and one that the user's function stands in for."""

import re
from typing import Any

from fanfold.errors import DataError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import STEP_KEYS, Component
from fanfold.formats.implementations import Implementation
from fanfold.plan import Step, Task, Value
from fanfold.tasks import Context
from fanfold.templates import Destination, jolt
from fanfold.values import Scope, to_text


def jolt_v2(component: Component) -> Step:
    params = component.takes("joltExpr", "exprReference", "failOnError")
    if params.flag("exprReference"):
        operations = component.json("joltExpr")
    else:
        operations = lowering.constant(_checked(component, params.need("joltExpr")))
    return component.outcome(Value(lambda scope: jolt.transform(message.current(scope), operations(scope))))


def transformer(component: Component) -> Step:
    operations = _checked(component, component.fields.only((*STEP_KEYS, "transformSpec")).need("transformSpec"))
    transform = Value(lambda scope: jolt.transform(message.current(scope), operations))
    return component.step(transform, publish=message.becomes_message)


def _checked(component: Component, operations: Any) -> str:
    try:
        jolt.compile_chain(text := str(to_text(operations)))
    except DataError as error:
        raise WorkflowError(str(error), component.fields.at) from None
    return text


def email(component: Component) -> Step:
    from fanfold.tasks import mail

    params = component.takes(
        *("smtpHost", "smtpPort", "from", "to", "cc", "bcc", "subject", "body", "isAuth", "isOverSSL", "isOverTLS"),
        *("accountType", "attachments", "attachmentRawMode", "charset", "forceTLS1_2", "failOnError"),
    )
    if params.get("attachments", "[]") not in ("[]", []):
        raise params.error("attachments", "attachments are not supported, since no component here makes a file.")
    account = to_text(component.fields.need("accountLabel")) if params.flag("isAuth") else None
    user, password = (
        component.context.roots.account(account, name, component.fields.at) if account else lowering.constant(None)
        for name in ("username", "password")
    )
    host, sender, subject = component.text("smtpHost"), component.text("from"), component.text("subject", "")
    port, body = component.count("smtpPort", 25), component.template("body", Destination.HTML, "").render
    recipients = {name: _addresses(component, name) for name in ("to", "cc", "bcc")}

    def request(scope: Scope) -> mail.MailOptions:
        return mail.MailOptions(
            host=host(scope),
            port=port(scope),
            tls="implicit" if params.flag("isOverSSL") else "starttls" if params.flag("isOverTLS") else None,
            user=user(scope),
            password=password(scope),
            sender=sender(scope),
            subject=subject(scope),
            html=body(scope),
            **{name: read(scope) for name, read in recipients.items()},
        )

    async def perform(options: mail.MailOptions, context: Context) -> dict[str, Any]:
        await mail.perform(options, context)
        return {"success": True}

    return component.outcome(Task(request, perform))


def _addresses(component: Component, key: str) -> Any:
    """Split where the author wrote a comma, and never where data has one."""
    written = re.findall(r"(?:\{\{.*?\}\}|[^,;])+", to_text(component.params.get(key)))
    templates = [component.template(key, source=text) for text in written]
    return lambda scope: [to_text(template.render(scope)) for template in templates]


def implemented(component: Component, function: Implementation) -> Step:
    if "onProcess" in component.params:
        raise component.params.error("onProcess", "a function cannot stand in for a component that runs a track.")
    params = {str(key): component.template(key).render for key in component.params.source}
    return component.outcome(function.task(lowering.together({"message": message.current, **params})), raises=True)
