"""The `Link` header, as RFC 8288 defines it."""

import re

_PARAMETER = re.compile(r"""\s*;\s*([^\s=;,]*)(?:\s*=\s*(?:"((?:\\.|[^"\\])*)"?|([^;,]*)))?""")
_LINK = re.compile(rf"<(?P<target>[^<>]*)>(?P<parameters>(?:{_PARAMETER.pattern})*)")


def find_link(header: str, relation: str) -> str | None:
    """The target of the first link of that relation, as it is written."""
    for link in _LINK.finditer(header):
        parameters: dict[str, str] = {}
        for name, quoted, bare in _PARAMETER.findall(link["parameters"]):
            parameters.setdefault(name.lower(), re.sub(r"\\(.)", r"\1", quoted) or bare)  # only the first counts
        # With an anchor, the link leads from something other than this reply.
        if relation in parameters.get("rel", "").lower().split() and not parameters.get("anchor"):
            return link["target"].strip()
    return None
