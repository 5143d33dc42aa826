"""Messages to people: a chat service's incoming webhook, and mail."""

import re
from base64 import b64encode
from typing import Any

from fanfold import units
from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.tasks.http import IDLE_OPTIONS
from fanfold.plan import Action
from fanfold.tasks import Context, http
from fanfold.tasks.http.auth import Auth
from fanfold.tasks.http.request import HttpOptions
from fanfold.templates import Destination
from fanfold.values import File, Scope, from_json

_MARKDOWN = {r"\*\*(.*?)\*\*": r"*\1*", r"__(.*?)__": r"_\1_", r"\[([^\[\]\n]*)\]\(([^()\n]*)\)": r"<\2|\1>"}
SENDGRID = "https://api.sendgrid.com/v3/mail/send"
_TELEGRAM_MODES = {"HTML": "HTML", "MARKDOWNV2": "MarkdownV2"}
_TLS = {"SMTPS": "implicit", "SMTP_TLS": "starttls", "SMTP": None}


def webhook(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> None:
        await http.perform(HttpOptions(**given), context)

    options = spec.takes("url", "payload", "messageText", "options").part("options")
    options.takes("headers", "connectTimeout", "readTimeout", *IDLE_OPTIONS)
    options.ignores(dict.fromkeys(("connectTimeout", "readTimeout"), "use the task's timeout"))
    key = "messageText" if "messageText" in spec and "payload" not in spec else "payload"
    # Only the author's own JSON is taken for a whole message. Data that looks like JSON is text.
    is_json = key == "payload" or re.match(r'\s*\{\s*"', to_text(spec.get(key)))
    spec.credential("url")
    given = {
        "url": spec.template(spec.need("url"), "url", Destination.URL).render,
        "json": spec.structured(key, from_json) if is_json else spec.setting(key, _slack_message),
        "headers": options.value("headers", {}, Destination.HEADER),
    }
    return spec.effect(perform, given)


def telegram(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> None:
        context.hide(given["token"])
        message = {key: value for key, value in given["message"].items() if value is not None}
        await http.perform(HttpOptions(url=f"{given['url']}/bot{given['token']}/sendMessage", json=message), context)

    spec.takes("token", "channel", "payload", "parseMode", "endpointOverride").need("token")
    spec.need("payload")
    mode = spec.parsed("parseMode", one_of(*_TELEGRAM_MODES))
    message = {
        "chat_id": spec.text("channel", needed=True),
        "text": spec.value("payload", into=Destination.HTML) if mode == "HTML" else spec.text("payload"),
        "parse_mode": lowering.constant(mode and _TELEGRAM_MODES[mode]),
    }
    given = {"url": spec.text("endpointOverride", "https://api.telegram.org"), "token": spec.credential("token")}
    return spec.effect(perform, given | {"message": lowering.together(message)})


def slack_execution(spec: Spec) -> Action:
    """It reports on its own execution, or on the one that fired its Flow trigger."""

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> None:
        await http.perform(HttpOptions(**given), context)

    def message(scope: Scope) -> dict[str, Any]:
        if (id := wanted(scope) or scope["execution"]["id"]) == scope["execution"]["id"]:
            state = "FAILED" if scope.get("error") else scope["execution"].get("state", "RUNNING")
            about = {"namespace": spec.flow.namespace, "flowId": spec.flow.id, "state": state}
        elif id != (about := scope["trigger"]).get("executionId"):
            raise DataError(f"executionId: {id!r} is neither this execution nor the one that triggered it.")
        lines = [f"*[{about['namespace']}] {about['flowId']}: {about['state']}*", f"Execution: {id}"]
        lines += [f"{name}: {to_text(value)}" for name, value in fields(scope).items()]
        text = "\n".join(filter(None, [custom(scope), *lines]))
        return {"text": text} | {name: value for name, value in sender(scope).items() if value}

    names = {"channel": "channel", "username": "username", "icon_url": "iconUrl", "icon_emoji": "iconEmoji"}
    replaced = dict.fromkeys(("payload", "messageText"), "the report takes its place, as in Kestra")
    spec.takes("url", "executionId", "customMessage", "customFields", *names.values(), *replaced).ignores(replaced)
    spec.credential("url")
    wanted, custom = spec.text("executionId"), spec.text("customMessage")
    fields = spec.setting("customFields", properties.mapping, {})
    sender = lowering.together({name: spec.text(key) for name, key in names.items()})
    return spec.effect(
        perform, {"url": spec.template(spec.need("url"), "url", Destination.URL).render, "json": message}
    )


def _slack_message(value: Any) -> dict[str, str]:
    text = to_text(value)
    for markdown, slack in _MARKDOWN.items():
        text = re.sub(markdown, slack, text)
    return {"text": text}


def mail_send(spec: Spec) -> Action:
    from fanfold.tasks import mail

    async def attachment(about: dict[str, Any], inline: bool, scope: Scope, context: Context) -> mail.Attachment:
        file = File.at(await in_thread(context, storage.find(scope, about["uri"], "uri").path))
        type = about.get("contentType", "application/octet-stream")
        return mail.Attachment(file=file, name=to_text(about["name"]), type=type, inline=inline)

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> None:
        attach = [await attachment(about, False, scope, context) for about in given["attachments"]]
        attach += [await attachment(about, True, scope, context) for about in given["embeddedImages"]]
        await mail.perform(mail.MailOptions(**given["mail"], attach=attach), context)

    spec.takes(
        *("host", "port", "username", "password", "transportStrategy", "verifyServerIdentity", "sessionTimeout"),
        *("from", "to", "cc", "subject", "htmlTextContent", "plainTextContent", "attachments", "embeddedImages"),
    ).need("to")
    spec.ignores({"sessionTimeout": "use the task's timeout"})
    options = {
        "host": spec.text("host", needed=True),
        "port": spec.setting("port", units.count),
        "user": spec.text("username"),
        "password": spec.credential("password"),
        "tls": spec.setting("transportStrategy", lambda value: _TLS[one_of(*_TLS)(value)], "implicit"),
        "verify": spec.setting("verifyServerIdentity", boolean, True),
        "sender": spec.text("from", needed=True),
        **{key: spec.setting(key, _addresses, []) for key in ("to", "cc")},
        "subject": spec.text("subject", ""),
        "html": spec.value("htmlTextContent", into=Destination.HTML),
        "text": spec.text("plainTextContent"),
    }
    files = {key: spec.setting(key, _attachments, []) for key in ("attachments", "embeddedImages")}
    return spec.effect(perform, {"mail": lowering.together(options), **files})


def sendgrid_mail_send(spec: Spec) -> Action:
    async def attachment(about: dict[str, Any], disposition: str, scope: Scope, context: Context) -> dict[str, str]:
        content = b64encode(await in_thread(context, storage.find(scope, about["uri"], "uri").read)).decode()
        type = about.get("contentType", "application/octet-stream")
        return {"content": content, "filename": to_text(about["name"]), "type": type, "disposition": disposition}

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        attach = [await attachment(about, "attachment", scope, context) for about in given["attachments"]]
        attach += [await attachment(about, "inline", scope, context) for about in given["embeddedImages"]]
        recipients = {key: [{"email": each} for each in given[key]] for key in ("to", "cc") if given[key]}
        mail = {
            "from": {"email": given["from"]},
            "personalizations": [recipients | {"subject": given["subject"]}],
            "content": [{"type": type, "value": given[type]} for type in ("text/plain", "text/html") if given[type]],
            **({"attachments": attach} if attach else {}),
        }
        reply = await http.perform(HttpOptions(url=SENDGRID, json=mail, auth=Auth(bearer=given["key"])), context)
        return {"body": reply["text"], "headers": reply["headers"], "statusCode": reply["status"]}

    files = {key: spec.setting(key, _attachments, []) for key in ("attachments", "embeddedImages")}
    spec.takes("sendgridApiKey", "from", "to", "cc", "subject", "htmlContent", "textContent", *files)
    spec.need("sendgridApiKey")
    given = {
        "key": spec.credential("sendgridApiKey"),
        "from": spec.text("from", needed=True),
        "to": spec.setting("to", properties.texts, needed=True),
        "cc": spec.setting("cc", properties.texts),
        "subject": spec.text("subject"),
        "text/plain": spec.text("textContent"),
        "text/html": spec.value("htmlContent", into=Destination.HTML),
    }
    return spec.effect(perform, given | files)


def _addresses(value: Any) -> list[str]:
    return [each.strip() for each in re.findall(r'(?:"[^"]*"|[^;,])+', to_text(value)) if each.strip()]


def _attachments(value: Any) -> list[dict[str, Any]]:
    found = from_json(value) if value != "" else []
    found = [properties.mapping(each) for each in (found if isinstance(found, list) else [found])]
    if not all({"uri", "name"} <= each.keys() for each in found):
        raise ValueError("each needs a `uri` and a `name`.")
    return found
