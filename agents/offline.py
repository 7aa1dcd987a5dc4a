"""Learning from fixed data, with no environment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._util.validation import check_count
from ..core.option import Option
from ..core.pair_models import PairModels
from ..core.trajectories import Rollouts
from ..estimators.certainty_equivalence import certainty_equivalent
from ..estimators.from_runs import monte_carlo
from ..planners.infinite_horizon import Solution, solve


def learn_offline(
    data: Rollouts,
    gamma: float,
    options: Sequence[Option] | None = None,
    *,
    min_count: int = 1,
    unknown: Any = None,
) -> Solution:
    """The values that Q-learning reaches when it replays `data` for ever, found directly.

    Without `options` that is SMDP Q-learning on the runs, with censoring corrected. With them it
    is intra-option learning on the steps, and they need not be the options that were run. A pair
    with fewer than `min_count` samples is unknown, so is never chosen. `unknown` is as for `solve`,
    and so is the refusal to pass over an option that was too seldom seen to finish.
    """
    least = check_count("min_count", min_count, 1)
    fit = (
        monte_carlo(data, gamma) if options is None else certainty_equivalent(data, options, gamma)
    )
    model = fit.model

    def well_sampled(models: PairModels) -> PairModels:
        return models.take(models.pairs.column(fit.counts) >= least)

    continued = None if model.continued is None else well_sampled(model.continued)
    model = replace(model, known_pairs=well_sampled(model.known_pairs), continued=continued)
    return solve(model, None, unknown)
