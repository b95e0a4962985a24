import numpy as np
import pytest

from cdms_jax.evaluation import linear


def test_an_axis_with_two_lengths_fails_in_the_tests():
    x, y, slopes = np.ones((9, 3)), np.ones((9, 1)), np.ones((2, 1, 4))
    with pytest.raises(AssertionError, match="linear_rmse: slopes is float64"):
        linear.linear_rmse(x, y, slopes, np.ones((2, 1)), np.ones((2, 9), bool), np.ones(9, bool))
