import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mos_pipeline.readers import cells

NAN = np.nan


@pytest.mark.parametrize(
    ("parse", "typed"),
    [
        (cells.numbers, {"3,5": 3.5, "+3": 3, ".5": 0.5, "1,234.5": 1234.5, "1.234,5": 1234.5}),
        (cells.numbers, {"1e999": NAN, "true": NAN, "4/5": NAN, "1,2,3": NAN, "0x10": NAN}),
        (cells.numbers, {"\uff13.\uff15": 3.5, "\N{MINUS SIGN}2": -2}),
        (cells.counts, {"50.0": 50, "1,920": 1920, "1 920": 1920, "2.5": NAN, "-1": NAN}),
        (cells.ratios, {"30000/1001": 30000 / 1001, "0/0": NAN, "25": 25, "fast": NAN}),
    ],
)
def test_a_typed_number_means_the_same_alone_and_in_company(parse, typed):
    np.testing.assert_array_equal(parse(pa.array(list(typed))), list(typed.values()))
    for text, value in typed.items():
        np.testing.assert_array_equal(parse(pa.array([text])), [value])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_survive_being_text(values):
    assert cells.numbers(cells.text(pa.array(values))).tolist() == values
