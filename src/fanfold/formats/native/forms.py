"""The short and the long form of a key: `save: out.csv`, or `save: {file: out.csv, exact: true}`."""

from collections.abc import Collection

from fanfold.formats.document import Fields


def long_form(fields: Fields, key: str, short: str, beside: Collection[str] = ()) -> Fields:
    """The map under a key, in which a lone value is the option `short`. Some options may stand `beside` the key."""
    value = fields.source.get(key)
    outside = {name: option for name, option in fields.source.items() if name in beside and name != key}
    return Fields((value if isinstance(value, dict) else {short: value}) | outside, fields.position(key), repr(key))


def options_of(fields: Fields, key: str, short: str, *others: str) -> Fields:
    """The same for a key whose options are few, and may all stand beside it."""
    return long_form(fields, key, short, others).only((short, *others))
