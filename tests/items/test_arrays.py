"""Arrays keep their element type, and a Series its labels."""

import math

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import fanfold
from fanfold.errors import DataError
from fanfold.journal.codec import Codec
from fanfold.sinks import write_results
from fanfold.sources import Layout, read_file
from fanfold.values import Array, Row


def stored(value):
    codec = Codec(list, None)
    return codec.unpack(codec.pack(value))


def saved(path, results):
    write_results(path, lambda: [[Row(0, 0, "success", stored(each), None) for each in results]], Layout())
    return pq.read_table(path)["result"]


@pytest.mark.parametrize("dtype", Array.CODES)
def test_every_type_is_stored_packed_and_saved_as_itself(dtype, tmp_path):
    limits = (np.finfo if dtype.startswith("float") else np.iinfo)(dtype)
    array = np.array([limits.min, limits.max, 0, 1] * 100, dtype)
    assert len(Codec(list, None).pack(array)) < array.nbytes + 30
    assert stored(array) == array.tolist()
    assert np.asarray(stored(array)).dtype == dtype
    column = saved(path := tmp_path / "a.parquet", [array, None, array[:0]])
    assert column.to_pylist() == [array.tolist(), None, []]
    wanted = dtype.replace("float16", "float32")  # which holds it exactly
    assert column.type.value_type.to_pandas_dtype() == np.dtype(wanted)
    assert next(read_file(path).chunks)[0]["result"].dtype == wanted


def test_matrices_and_numbers_that_json_lacks(tmp_path):
    column = saved(tmp_path / "a.parquet", [np.array([[0.1, math.nan], [math.inf, -math.inf]], "float32")])
    assert column.type.value_type.value_type == "float"
    assert repr(column.to_pylist()) == repr([[[float(np.float32(0.1)), math.nan], [math.inf, -math.inf]]])


def test_a_column_of_several_types_is_text(tmp_path):
    assert saved(tmp_path / "a.parquet", [np.array([1, 2]), "x", [3]]).to_pylist() == ["[1,2]", "x", "[3]"]


@pytest.mark.parametrize("member", [0.1, "text", 1e300])
def test_a_member_that_the_type_cannot_hold_is_not_altered(member):
    assert stored(Array([1.0, member], "float32")) == [1.0, member]


@pytest.mark.parametrize("workers", [None, 1])
def test_a_functions_vectors_reach_parquet_as_float32(home, workers):
    fanfold.each(range(50), lambda seed: np.full(256, seed / 7, "float32"), workers=workers, save="out.parquet")
    column = pq.read_table("out.parquet")["result"]
    assert column.type.value_type == "float"
    assert column.to_pylist() == [[float(np.float32(seed / 7))] * 256 for seed in range(50)]


def test_a_series_keeps_its_labels():
    assert stored(pd.Series({"mean": 1.5, "max": 2.0})) == {"mean": 1.5, "max": 2.0}
    assert stored(pd.Series([7, 7, 3]).value_counts()) == {7: 2, 3: 1}
    assert stored(pd.Series([0, 0, 1]).value_counts()) == {0: 2, 1: 1}
    assert stored(pd.Series({("a", "x"): 1, ("a", "y"): 2})) == {"a": {"x": 1, "y": 2}}
    assert stored(pd.Series([5, 6])) == [5, 6]
    with pytest.raises(DataError, match="repeated label"):
        stored(pd.Series([1, 2], ["a", "a"]))
