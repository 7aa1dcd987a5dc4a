import numpy as np
import pandas as pd
import pytest

from sojourn.experiments import plots


def curve_of(values):
    """The axes with the curve of `values` [seeds, points]."""
    rows = [{"seed": seed, "x": x, "y": y} for (seed, x), y in np.ndenumerate(values)]
    _, (ax,) = plots.panels()
    return plots.learning_curve(ax, pd.DataFrame(rows), "x", "y")


def test_the_band_is_two_standard_errors_either_side():
    values = np.random.default_rng(0).normal(size=(400, 1))
    heights = curve_of(values).collections[0].get_paths()[0].vertices[:, 1]
    standard_error = values.std() / np.sqrt(400)
    ends = (np.array([heights.min(), heights.max()]) - values.mean()) / standard_error
    # From 1,000 resamples, the 97.5% point of a normal distribution has a standard error of 0.085.
    assert ends == pytest.approx([-1.96, 1.96], abs=3 * 0.085)


def test_a_point_that_few_seeds_reach_is_left_out():
    values = np.full((10, 3), 2.0)
    values[:1, 1] = np.nan
    values[:2, 2] = np.nan
    assert curve_of(values).lines[0].get_xydata().tolist() == [[0, 2], [1, 2]]
