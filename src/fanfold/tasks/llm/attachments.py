"""Images and PDFs as parts of a message."""

import re
from base64 import b64encode
from typing import Any

from fanfold.errors import DataError
from fanfold.tasks.llm.providers import Provider
from fanfold.values import File, LazyList, type_name

MAX_BYTES = 32 << 20  # of all the files of one request: as base64 they must fit a request's body
_PDF = "application/pdf"
# By content, since providers refuse a file whose name is wrong, and a download may have none.
_TYPES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    _PDF: re.compile(rb"%PDF-"),
}


def attached(attach: Any) -> list[File | bytes]:
    if attach is None:
        return []
    attachments = list(attach) if isinstance(attach, (list, LazyList)) else [attach]
    for each in attachments:
        if not isinstance(each, (File, bytes)):  # text from data is never taken for a path
            example = "{{ file('a.png') }} or {{ file(item.path) }}"
            raise _refused(f"`attach` takes files, not {type_name(each)}. For the file at a path, write {example}.")
    return attachments


def parts(attachments: list[File | bytes], provider: Provider) -> list[dict[str, Any]]:
    made, room = [], MAX_BYTES
    for attachment in attachments:
        name, data = _read(attachment, room)
        room -= len(data)
        made.append(_part(name, data, provider))
    return made


def _read(attachment: File | bytes, room: int) -> tuple[str, bytes]:
    if isinstance(attachment, bytes):
        name, data = "attachment", attachment
    else:
        name = attachment.name
        try:
            with open(attachment, "rb") as file:
                data = file.read(room + 1)
        except OSError as error:
            raise _refused(f"the attachment {name!r} cannot be read: {error.strerror or error}.") from None
    if len(data) > room:
        raise _refused(f"with {name!r}, the attachments are over the limit of {MAX_BYTES >> 20} MiB. Make it smaller.")
    return name, data


def _part(name: str, data: bytes, provider: Provider) -> dict[str, Any]:
    kind = next((kind for kind, signature in _TYPES.items() if signature.match(data)), None)
    if kind is None:
        advice = "Convert it, or if it is text, put {{ read(FILE) }} in the prompt."
        raise _refused(f"the attachment {name!r} is no PNG, JPEG, GIF, WebP or PDF. {advice}")
    url = f"data:{kind};base64,{b64encode(data).decode()}"
    match provider.pdf if kind == _PDF else "image_url":
        case "image_url":
            return {"type": "image_url", "image_url": {"url": url}}
        case "document_url":
            return {"type": "document_url", "document_url": url}
        case "file":
            return {"type": "file", "file": {"filename": name, "file_data": url}}
    raise _refused(f"this provider ignores a PDF such as {name!r}. Attach its pages as images, or send its text.")


def _refused(message: str) -> DataError:
    return DataError(message, kind="attachment")
