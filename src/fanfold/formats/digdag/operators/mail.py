"""`mail>`, on the mail task."""

from collections.abc import Callable
from typing import Any

from fanfold import units
from fanfold.formats.digdag import config
from fanfold.formats.digdag.context import Lowered, Operator
from fanfold.formats.digdag.operators.templated import templated
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, unpacked, word
from fanfold.formats.digdag.pieces import to_text
from fanfold.plan import Task
from fanfold.tasks import mail
from fanfold.templates import HOST, Destination
from fanfold.values import Scope

_NO_SERVER = (
    "Give the task a host and a port, or set the secrets mail.host and mail.port, or config.mail.host in --config."
)


def lower_mail(operator: Operator) -> Lowered:
    keys, project = operator.keys, operator.context.project
    keys.check({"port": units.count, **dict.fromkeys(("html", "tls", "ssl"), truth)})
    body = templated(operator, "body", (".txt", ".html", ".htm"))

    def configured(name: str) -> str | None:
        return config.properties(project.definition.options.get("config")).get(f"config.mail.{name}")

    if not (operator.written("host") or keys.open_secret("mail.host") or configured("host")):
        project.findings.notice(keys.at, f"mail> knows no SMTP server, and fails if it is reached. {_NO_SERVER}")

    def request(scope: Scope) -> mail.MailOptions:
        options = Options(keys, scope)
        server = _server(options, configured)
        is_html = options.get("html", truth)
        content = options.into(Destination.HTML if is_html else Destination.TEXT, body.find(options))
        return mail.MailOptions(
            to=options.need("to", _addresses),
            cc=options.get("cc", _addresses, []),
            bcc=options.get("bcc", _addresses, []),
            sender=options.get("from", word) or configured("from") or options.need("from", word),
            subject=options.get("subject", to_text) or configured("subject") or options.need("subject", to_text),
            text=None if is_html else content,
            html=content if is_html else None,
            attach=[_attachment(operator, options, each) for each in options.members("attach_files", list)],
            **server,
        )

    return Lowered(Task(request, mail.perform))


def _server(options: Options, configured: Callable[[str], str | None]) -> dict[str, Any]:
    """All from the workflow and its secrets, or all from the configuration, whose password no workflow may redirect."""
    is_own = options.setting("host", word)

    def setting(name: str, parser: Callable[[Any], Any], default: Any = None) -> Any:
        if is_own:
            return options.setting(name, parser, default)
        try:
            return parser(text) if (text := configured(name)) else default
        except ValueError as error:
            raise options.error(f"config.mail.{name}", error) from None

    if not (host := setting("host", word)):
        raise options.error("mail>", f"there is no SMTP server. {_NO_SERVER}")
    password = options.optional_secret("mail.password") if is_own else configured("password")
    if password:
        options.scope[HOST].hide(password)
    return {
        "host": host,
        "port": setting("port", units.count),
        "tls": "implicit" if setting("ssl", truth) else None if setting("tls", truth, True) else "none",
        "user": setting("username", word),
        "password": password,
    }


def _addresses(value: Any) -> list[str]:
    value = unpacked(value) if isinstance(value, str) and value.lstrip().startswith("[") else value
    return [to_text(each) for each in (value if isinstance(value, list) else [value])]


def _attachment(operator: Operator, options: Options, source: Any) -> mail.Attachment:
    given = options.value(options.members("attach_files", dict, source))
    if "path" not in given:
        raise options.error("attach_files", "each entry is a map with a 'path'.")
    return mail.Attachment(
        file=str(operator.project_file(options, "attach_files", to_text(given["path"]))),
        name=to_text(given.get("filename")) or None,
        type=to_text(given.get("content_type")) or "application/octet-stream",
    )
