"""The `mail` task: one message over SMTP, to all of its recipients or to none."""

import asyncio
import mimetypes
import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, quote
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from zlib import crc32

import aiosmtplib
import msgspec

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tls import system_trust
from fanfold.values import MAX_VALUE_BYTES, to_text

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_MAILBOX = re.compile(rf"(?:(?P<name>.*)<)?\s*(?P<user>{_ATOM}(?:\.{_ATOM})*)@(?P<domain>[\w.-]+)\s*(?(name)>)", re.S)
_OWN_HEADERS = re.compile(r"from|to|cc|bcc|subject|reply-to|date|message-id|mime-version|content-.*", re.IGNORECASE)
# Headers are encoded here. The library would decode what looks like an encoded word in them, and send the result.
_POLICY = policy.SMTP.clone(refold_source="none", cte_type="7bit")
_WORD_CHARACTERS = 11  # of up to 4 bytes each, so that an encoded word stays under 75 characters


class Attachment(Options):
    file: Any
    name: str | None = None
    type: str | None = None
    inline: bool = False  # the HTML shows it as cid:NAME


class MailOptions(Options):
    to: str | list[str]
    sender: str = msgspec.field(name="from")
    host: str
    subject: str = ""
    text: str | None = None
    html: str | None = None
    cc: str | list[str] = []  # noqa: RUF012
    bcc: str | list[str] = []  # noqa: RUF012
    reply_to: str | None = None
    headers: dict[str, str] = {}  # noqa: RUF012
    attach: Any = None  # a file, an `Attachment` or a list of them
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None
    tls: Literal["starttls", "implicit", "none"] | None = None
    verify: bool = True
    user: str | None = None
    password: str | None = None


class _Mailbox(NamedTuple):
    name: str
    address: str

    @classmethod
    def parse(cls, text: str) -> "_Mailbox":
        """Exactly one, so that data can add no recipient."""
        if not (found := _MAILBOX.fullmatch(text.strip())) or "@" in (found["name"] or "").rpartition('"')[2]:
            raise DataError(f"{text[:80]!r} is not one mail address. Write several as a list.", kind="mail")
        name = (found["name"] or "").strip().removeprefix('"').removesuffix('"')
        return cls(name, f"{found['user']}@{_ascii_domain(found['domain'])}")

    def __str__(self) -> str:
        name = f'"{quote(self.name)}"' if _is_plain(self.name) else _header_text(self.name)
        return f"{name} <{self.address}>" if self.name else self.address


async def perform(options: MailOptions, context: Context) -> dict[str, Any]:
    sender = _Mailbox.parse(options.sender)
    recipients = [*_mailboxes(options.to), *_mailboxes(options.cc), *_mailboxes(options.bcc)]
    if not (addresses := list(dict.fromkeys(each.address for each in recipients))):
        raise DataError("the mail has no recipient.", kind="mail")
    # Receivers drop a message whose id they have seen, so the id stays only as long as the words do.
    words = crc32(ascii([options.subject, options.text, options.html]).encode())
    message_id = f"<{context.idempotency_key}.{words:08x}@{sender.address.rpartition('@')[2]}>"
    content = await asyncio.to_thread(_compose, options, message_id, context.folder)
    await _send(options, sender.address, addresses, content)
    return {"message_id": message_id, "recipients": addresses}


async def _send(options: MailOptions, sender: str, recipients: list[str], content: bytes) -> None:
    tls = options.tls or ("implicit" if options.port == 465 else "starttls" if options.user else None)
    client = aiosmtplib.SMTP(
        hostname=options.host,
        port=options.port or {"implicit": 465, "starttls": 587}.get(tls or "", 25),
        username=options.user,
        password=options.user and (options.password or ""),
        use_tls=tls == "implicit",
        start_tls=tls and tls == "starttls",  # None: if the server offers it
        validate_certs=options.verify,
        tls_context=system_trust() if options.verify else None,
    )
    try:
        async with client:
            await client.mail(sender)
            for recipient in recipients:
                await client.rcpt(recipient)
            await client.data(content)
    except aiosmtplib.SMTPRecipientRefused as error:
        raise _refusal(f"{options.host} refused {error.recipient}, so nobody was sent the mail", error) from None
    except aiosmtplib.SMTPResponseException as error:
        raise _refusal(f"{options.host} refused the mail", error) from None
    except (aiosmtplib.SMTPException, OSError, ValueError) as error:
        can_pass = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
        raise Failure(f"cannot send mail through {options.host}: {error}", kind="mail", retryable=can_pass) from None


def _refusal(what: str, error: aiosmtplib.SMTPResponseException) -> Failure:
    return Failure(f"{what}: {error.code} {error.message}", kind="mail", status=error.code, retryable=error.code < 500)


def _compose(options: MailOptions, message_id: str, folder: Path) -> bytes:
    message = EmailMessage(_POLICY)
    mailboxes = {"From": options.sender, "To": options.to, "Cc": options.cc, "Reply-To": options.reply_to}
    for name, given in mailboxes.items():
        if given:
            message.set_raw(name, ",\n ".join(map(str, _mailboxes(given))))
    for name in options.headers:
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or _OWN_HEADERS.fullmatch(name):
            raise DataError(f"{name!r} cannot be set in `headers`.", kind="mail")
    for name, text in {"Subject": options.subject, **options.headers}.items():
        message.set_raw(name, _header_text(text))
    message.set_raw("Date", formatdate())
    message.set_raw("Message-ID", message_id)

    if options.html is not None and options.text is None:
        message.set_content(options.html, subtype="html")
    else:
        message.set_content(options.text or "")
        if options.html is not None:
            message.add_alternative(options.html, subtype="html")
    _attach(message, options.attach, folder)
    return message.as_bytes()


def _attach(message: EmailMessage, given: Any, folder: Path) -> None:
    size = 0
    attachments = map(_attachment, [] if given is None else given if isinstance(given, list) else [given])
    for attachment in sorted(attachments, key=lambda each: not each.inline):
        path = folder / (attachment.file if hasattr(attachment.file, "__fspath__") else to_text(attachment.file))
        try:
            size += path.stat().st_size
            if size > MAX_VALUE_BYTES:
                raise DataError("the attachments are over the limit of 64 MiB. Send a link instead.", kind="mail")
            content = path.read_bytes()
        except OSError as error:
            raise DataError(f"cannot attach {path}: {error.strerror}.", kind="file") from None
        name = _one_line(attachment.name or path.name).replace("=?", "=_")
        kind = attachment.type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        if not (parts := re.match(r"([\w.+-]+)/([\w.+-]+)", kind, re.ASCII)):
            raise DataError(f"{kind!r} is not a type like text/csv.", kind="mail")
        if attachment.inline and (shown_in := message.get_body(("related", "html"))):
            shown_in.add_related(content, *parts.groups(), filename=name, disposition="inline", cid=f"<{name}>")
        else:
            message.add_attachment(content, *parts.groups(), filename=name)


def _attachment(given: Any) -> Attachment:
    if not isinstance(given, dict):
        return given if isinstance(given, Attachment) else Attachment(file=given)
    try:
        return msgspec.convert(given, Attachment, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(f"attach: {error}.", kind="mail") from None


def _mailboxes(given: str | list[str]) -> list[_Mailbox]:
    return [_Mailbox.parse(text) for text in ([given] if isinstance(given, str) else given) if text.strip()]


def _ascii_domain(domain: str) -> str:
    import idna

    try:
        return domain if domain.isascii() else idna.encode(domain, uts46=True).decode()
    except idna.IDNAError as error:
        raise DataError(f"{domain!r} is not a domain: {error}.", kind="mail") from None


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and "=?" not in text and len(text) < 900


def _header_text(text: str) -> str:
    if _is_plain(text := _one_line(text)):
        return text
    words = (text[start : start + _WORD_CHARACTERS] for start in range(0, len(text), _WORD_CHARACTERS))
    return "\n ".join(f"=?utf-8?b?{b64encode(word.encode(errors='replace')).decode()}?=" for word in words)


def check(options: Mapping[str, Any], folder: Path) -> None:
    for name in ("from", "to", "cc", "bcc", "reply_to"):
        _mailboxes(options.get(name) or [])


TASK = TaskType(
    options=MailOptions,
    perform=perform,
    short="to",
    destinations={**dict.fromkeys(("subject", "text", "host", "user", "password"), "text"), "html": "html"},
    check=check,
    stays=True,
)
