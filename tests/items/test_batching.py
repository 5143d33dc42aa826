"""Batches: nothing is lost, doubled or reordered."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from fanfold import sources

seeded = settings(max_examples=60)
cells = st.text(st.sampled_from('ab ,;\t|"\n\r=é'), max_size=6)
records = st.lists(st.fixed_dictionaries({"id": st.integers(0, 99).map(str), "text": cells}), max_size=20)
layouts = st.sampled_from(
    [
        sources.Layout("csv", columns=["id", "text"]),
        sources.Layout("csv", columns=["id", "text"], delimiter=";"),
        sources.Layout("tsv", columns=["id", "text"], delimiter="\t"),
        *map(sources.Layout, ("json", "jsonl", "ion")),
    ]
)


def covered(spans):
    return [index for start, stop in spans for index in range(start, stop)]


@seeded
@given(st.integers(0, 200), st.integers(1, 50))
def test_rows_fill_every_batch_but_the_last(total, rows):
    spans = list(sources.batches_by_rows(total, rows))
    assert covered(spans) == list(range(total))
    assert all(stop - start == rows for start, stop in spans[:-1])


@seeded
@given(st.integers(0, 200), st.integers(1, 50))
def test_partitions_are_balanced_and_never_empty(total, count):
    spans = list(sources.batches_by_partitions(total, count))
    sizes = [stop - start for start, stop in spans]
    assert covered(spans) == list(range(total))
    assert len(sizes) == min(total, count)
    assert sizes == sorted(sizes, reverse=True)
    assert set(sizes) <= {total // count, total // count + 1} - {0}


@seeded
@example(records=[{"id": "0", "text": "a\r\tb"}], layout=sources.Layout("tsv", ["id", "text"], delimiter="\t"), limit=1)
@given(records=records, layout=layouts, limit=st.integers(1, 120))
def test_bytes_is_a_true_maximum_and_the_files_hold_every_record(tmp_path_factory, records, layout, limit):
    stem, found = tmp_path_factory.getbasetemp() / "batch", []
    for start, stop in sources.batches_by_bytes(records, layout, limit):
        path = sources.write_batch(stem, records[start:stop], layout)
        assert path.stat().st_size <= limit or stop - start == 1
        found += [record for chunk in sources.read_file(path).chunks for record in chunk]
        if stop < len(records):
            assert sources.write_batch(stem, records[start : stop + 1], layout).stat().st_size > limit
    assert found == records
