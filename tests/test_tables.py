import csv

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from headwise.tables import read_csv, write_csv


def test_formulas_are_guarded_and_numbers_are_not(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "\tx", "'=A1", "'tis", "a=b"]
    write_csv(pd.DataFrame({"=name": texts, "delta": -0.5}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "delta"]
    assert [row[0] for row in rows] == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =A1", "'\tx", "''=A1", "'tis", "a=b"]
    assert {row[1] for row in rows} == {"-0.5"}


@settings(max_examples=60)
@given(
    st.lists(st.text("'=-+@ \t\r\n\",;a1é", min_size=1) | st.sampled_from(["NA", "null", "007"]), min_size=1),
    st.floats(),
)
def test_reading_undoes_writing(tmp_path_factory, texts, number):
    frame = pd.DataFrame({"id": texts, "-x": number, "layer": -1, "same": True})
    write_csv(frame, file := tmp_path_factory.getbasetemp() / "any.csv")
    pd.testing.assert_frame_equal(read_csv(file), frame, check_exact=True)


def test_a_column_of_text_stays_one_when_it_is_empty(tmp_path):
    (tmp_path / "a.csv").write_text("head,role\n0,\n1,\n")
    assert not pd.api.types.is_numeric_dtype(read_csv(tmp_path / "a.csv", dtype={"role": str})["role"])
