"""What typing and pasting put into a file, named for a parser that only says that it is stuck."""

import re

FENCE = re.compile(r"\s*```")
FENCE_ADVICE = "Remove the lines with ```, which are a Markdown code fence."
ODD_SPACE = "[\u00a0\u2007\u202f\u200b\u3000]"
ODD_SPACE_ADVICE = "There is a no-break or invisible space here, as in text from a web page. Type a plain space."
CURLY_QUOTE = "[\u2018\u2019\u201c\u201d\u201e]"
CURLY_QUOTE_ADVICE = "There are curly quotes here, as a word processor makes them. Type straight ones."

_TRAILING_COMMA = "Remove the comma before the closing bracket."
_IN_JSON = {
    r",\s*[]}]": _TRAILING_COMMA,  # Python 3.13 stops at the comma, and earlier ones at the bracket
    "```": FENCE_ADVICE,
    ODD_SPACE: ODD_SPACE_ADVICE,
    CURLY_QUOTE: CURLY_QUOTE_ADVICE,
    "//|/\\*|#": "Remove the comment: JSON has none.",
    "'": "JSON takes double quotes, not single ones.",
    "True|False|None": "JSON spells them true, false and null.",
    "\\\\": "Write a backslash twice.",
}


def in_json(text: str, at: int) -> str | None:
    """Advice, if what a JSON parser stopped at is a common mistake."""
    rest = text[at : at + 200]
    if rest.startswith(("]", "}")) and text[:at].rstrip().endswith(","):
        return _TRAILING_COMMA
    return next((advice for mistake, advice in _IN_JSON.items() if re.match(mistake, rest)), None)
