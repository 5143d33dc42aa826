"""Options for reading a file that whoever uploads it has chosen. They travel as parameters of its media type."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from fanfold.values import File

_PREFIX = "application/x-fanfold-upload;"


def media_type_with(options: Mapping[str, str]) -> str:
    return _PREFIX + urlencode(options).replace("&", ";")


def chosen_options(value: object) -> dict[str, str]:
    if isinstance(value, File) and value.mime_type and value.mime_type.startswith(_PREFIX):
        return dict(parse_qsl(value.mime_type.removeprefix(_PREFIX), separator=";"))
    return {}
