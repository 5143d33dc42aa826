"""Regular expressions as Java's `String` methods use them."""

import re


def regex(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\(\?<(?=[A-Za-z])", "(?P<", pattern))


def checked(written: object) -> re.Pattern[str]:
    """For one in a workflow file. Raises ValueError."""
    try:
        return regex(str(written))
    except re.error as error:
        raise ValueError(f"bad regular expression: {error}.") from None


def replace_all(text: str, pattern: str, replacement: str) -> str:
    """In the replacement, `$1` and `${name}` are groups, and a backslash quotes."""

    def filled(found: re.Match[str]) -> str:
        marks = r"(?s)\\(.)|\$(\d)|\$\{(\w+)\}"
        return re.sub(marks, lambda mark: mark[1] or found[mark[3] or int(mark[2])] or "", replacement)

    return regex(pattern).sub(filled, text)


def split(text: str, pattern: str, limit: int = 0) -> list[str]:
    """Groups give no pieces, and without a limit the empty pieces at the end are dropped."""
    pieces: list[str] = []
    done = 0
    for found in regex(pattern).finditer(text):
        if len(pieces) + 1 == limit:
            break
        if found.end():
            pieces.append(text[done : found.start()])
            done = found.end()
    pieces.append(text[done:])
    while text and not limit and pieces and not pieces[-1]:
        pieces.pop()
    return pieces
