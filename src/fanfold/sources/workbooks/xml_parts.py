"""The XML files in a workbook's zip archive, parsed a piece at a time."""

from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser
from zipfile import ZipFile

from fanfold.sources.workbooks.sheet import Unreadable
from fanfold.values import MAX_VALUE_BYTES

_BLOCK_BYTES = 1 << 14


def local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def elements(archive: ZipFile, name: str, containers: frozenset[str]) -> Iterator[Element]:
    """The members of the root, each once it is whole, and then forgotten.

    An element whose local name is among `containers` is given when it starts, and is followed by its own members.
    """
    builder = TreeBuilder()
    document = builder.start("document", {})  # our own root, through which the tree is seen while it grows
    parser = XMLParser(target=builder)
    is_container = cache(lambda tag: local_name(tag) in containers)
    started: set[Element] = set()

    def take(parent: Element, *, ended: bool) -> Iterator[Element]:
        members = parent[:]
        for member in members:
            whole = ended or member is not members[-1]
            if parent is document or is_container(member.tag):
                if member not in started:
                    started.add(member)
                    yield member
                yield from take(member, ended=whole)
                if whole:
                    started.remove(member)
            elif whole:
                yield member
        del parent[: None if ended else -1]

    held = 0
    with archive.open(name) as part:
        while data := part.read(_BLOCK_BYTES):
            parser.feed(data)
            if (held := held + len(data)) > MAX_VALUE_BYTES:
                raise Unreadable(f"a row is larger than {MAX_VALUE_BYTES >> 20} MiB")
            for element in take(document, ended=False):
                held = 0
                yield element
    parser.close()
    yield from take(document, ended=True)
