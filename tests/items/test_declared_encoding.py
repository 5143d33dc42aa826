"""A declared encoding against the file's own byte order mark."""

from pathlib import Path

import pytest

import fanfold


@pytest.mark.parametrize(("written", "named"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_one_that_the_mark_contradicts_is_refused(home, written, named):
    Path("a.csv").write_bytes("name\nØrsted\n".encode(written))
    with pytest.raises(fanfold.SourceError, match=f"a.csv:1: .*byte order mark of {named}, so it is not cp1252"):
        fanfold.each("a.csv", dict, read={"encoding": "cp1252"})
    assert fanfold.each("a.csv", dict, read={"encoding": named}).values() == [{"name": "Ørsted"}]
