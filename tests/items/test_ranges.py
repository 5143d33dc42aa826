import random
import tracemalloc
from itertools import pairwise

import pytest

from fanfold.errors import SourceError
from fanfold.sources import ranges


@pytest.fixture
def batches(tmp_path):
    def split(content, *, rows=None, bytes=None, partitions=None, **how):
        path, copy = tmp_path / "source", tmp_path / "copy"
        path.write_bytes(content.encode())
        spans = list(ranges.split_file(path, rows=rows, bytes=bytes, partitions=partitions, **how))
        for span in spans[-1:]:
            ranges.copy_batch(path, *span, copy, **how)
            assert copy.read_bytes() == ranges.read_batch(path, *span, **how)
        return [ranges.read_batch(path, *span, **how).decode() for span in spans]

    return split


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rows": 2}, "1 22 / 333 4444 / 5"),
        ({"bytes": 6}, "1 22 / 333 / 4444 / 5"),
        ({"bytes": 3}, "1 / 22 / 333 / 4444 / 5"),
        ({"partitions": 2}, "1 22 333 / 4444 5"),
        ({"partitions": 9}, "1 / 22 / 333 / 4444 / 5"),
        ({"bytes": 99, "partitions": 2, "rows": 1}, "1 22 333 4444 5"),
    ],
)
def test_five_lines_are_cut_by_each_measure(batches, options, expected):
    assert " / ".join(" ".join(batch.split()) for batch in batches("1\n22\n333\n4444\n5\n", **options)) == expected


def test_a_separator_splits_and_ends_every_record(batches):
    assert batches("p|q\nr|s", separator="|", rows=2) == ["p|q\nr|", "s|"]


def test_a_quote_counts_only_where_a_csv_cell_starts(batches):
    rows = ['5" pipe,1\n', '2,"a\r\n\n""b"""\n', "3,c\n"]
    assert batches("".join(["\ufeffk,v\r\n", *rows]), csv=True, header=True) == [f"k,v\n{row}" for row in rows]


@pytest.mark.parametrize("options", [{"rows": 1}, {"bytes": 1}, {"partitions": 3}])
@pytest.mark.parametrize(("content", "header"), [("", False), ("\ufeff\n \r\n", False), ("k\n\n", True), ("", True)])
def test_a_file_without_records_has_no_batches(batches, options, content, header):
    assert batches(content, header=header, **options) == []


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ('a\n"b\nc\n', {"csv": True}, "byte 2 opens a quoted cell"),
        ("a", {"separator": ""}, "cannot be empty"),
        ("a", {"rows": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused(batches, content, options, said):
    with pytest.raises(SourceError, match=said):
        batches(content, **options)


@pytest.mark.parametrize("seed", range(300))
def test_no_record_is_lost_doubled_or_reordered(batches, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(ranges, "_BLOCK_BYTES", chance.choice([1, 7, 50, 4096]))
    end, csv, header = chance.choice(["\n", "\n", "#", "\r\n", "<é>"]), chance.random() < 0.5, chance.random() < 0.5
    cells = ["", ",é", ',x"y', "z" * 30, *[f',"a{end}{end}""b\r\n"'] * csv]
    records = [f"{number}{chance.choice(cells)}" for number in range(chance.randint(2, 40))]
    ends = [end, *[end * 2, f"{end} {end}", *["\r\n"] * (end == "\n")] * chance.randint(0, 1)]
    content = chance.choice(["", "\ufeff", end]) + "".join(record + chance.choice(ends) for record in records[:-1])
    content += records[-1] + chance.choice(["", *ends])
    head = records.pop(0) + end if header else ""
    measure, number = chance.choice(["rows", "bytes", "partitions"]), chance.choice([1, 2, 3, 10, 60, 200])

    left, groups = [record + end for record in records], []
    for batch in batches(content, separator=end, csv=csv, header=header, **{measure: number}):
        groups.append([head])
        while len("".join(groups[-1])) < len(batch):
            groups[-1].append(left.pop(0))
        assert "".join(groups[-1]) == batch
    counts = [len(group) - 1 for group in groups]
    assert not left
    assert min(counts) > 0
    if measure == "rows":
        assert set(counts[:-1]) <= {number} and counts[-1] <= number
    elif measure == "partitions":
        assert len(groups) == min(number, len(records)) and max(counts) - min(counts) <= 1
    else:
        assert all(len("".join(group).encode()) <= number or len(group) == 2 for group in groups)
        assert all(len("".join([*group, after[1]]).encode()) > number for group, after in pairwise(groups))


def test_memory_does_not_follow_the_file(tmp_path):
    path = tmp_path / "large"
    path.write_bytes((b"r" * 999 + b"\n") * 20_000)
    tracemalloc.start()
    [span] = ranges.split_file(path, partitions=1)
    ranges.copy_batch(path, *span, tmp_path / "copy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tmp_path / "copy").stat().st_size == 20_000_000
    assert peak < 2_000_000
