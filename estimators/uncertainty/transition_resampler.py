"""The Bayesian bootstrap over single steps.

The Exp(1) weights of n steps with the same transition add up to one Gamma(n) weight, so a draw
needs only the counts. The mean reward of each transition is drawn from its normal approximation.
Each state and action has an extra observation, which leads to the sink. A draw is then the options'
exact model in the MDP that has those weights.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ...core.counts import TransitionCounts
from ...core.mdp import MDP
from ...core.option_model import OptionModel
from ...core.spaces import DiscreteSpaces
from ...core.tabular_option import TabularOption
from ...planners.exact_models.assembly import tabular_model
from ..samples import lookup
from ..sink import copies_with_sink, unobserved_mass
from .bootstrap import extra_weights
from .resampler import Draws, EstimatedOutcomes


@dataclass(frozen=True, eq=False)
class TransitionResampler:
    """A `Resampler` for an `estimate` of the `options` that was made from the steps `seen`."""

    seen: TransitionCounts
    spaces: DiscreteSpaces
    options: list[TabularOption]
    estimate: OptionModel

    @property
    def largest_discount(self) -> float:
        return self.estimate.gamma

    def outcomes(self) -> EstimatedOutcomes:
        known = self.estimate.known_pairs
        exits = known.exit.to_sparse().tocoo()
        discounted = np.empty(0)
        if exits.nnz:  # SciPy gives a sparse result for an empty index
            discounted = known.transition.to_sparse()[exits.row, exits.col]
        return EstimatedOutcomes(
            pair=known.pairs.index[exits.row],
            next_state=exits.col,
            terminated=np.zeros(exits.nnz, bool),
            probability=exits.data,
            discounted=discounted,
        )

    def exits(self, pair: int) -> np.ndarray:
        any_draw = self.draw(np.array([pair]), n_draws=1, rng=np.random.default_rng(0))
        return np.unique(any_draw.transition.indices)

    def draw_size(self, pairs: np.ndarray) -> int:
        known = self.estimate.known_pairs
        n_exits = lookup(known.pairs, np.diff(known.exit.indptr), pairs, missing=0)
        in_mdp = 2 * len(self.seen.pair)  # a probability and a reward for each transition
        in_options = self.estimate.n_states * self.estimate.n_options
        return int(n_exits.sum()) + in_mdp + in_options

    def draw(self, pairs: np.ndarray, n_draws: int, rng: np.random.Generator) -> Draws:
        n_states = self.estimate.n_states
        gamma = self.estimate.gamma
        state, option = np.divmod(pairs, len(self.options))
        needed, place = np.unique(option, return_inverse=True)
        options = [
            self._starting_in(number, state[option == number]).tiled(n_draws, extra=1)
            for number in needed.tolist()
        ]
        drawn = tabular_model(self._draw_mdps(n_draws, rng), options, gamma).known_pairs

        copy_of_state = state + n_states * np.arange(n_draws)[:, None]
        rows = drawn.pairs.rows_of(copy_of_state * len(needed) + place)
        to_copies = drawn.transition.take(rows.ravel()).to_sparse()[:, :-1]  # not to the sink
        entries = to_copies.data, to_copies.indices % n_states, to_copies.indptr
        return Draws(
            reward=drawn.reward[rows],
            unobserved_mass=unobserved_mass(drawn, gamma)[rows],
            transition=sparse.csr_array(entries, shape=(rows.size, n_states)),
        )

    def _starting_in(self, option: int, states: np.ndarray) -> TabularOption:
        initiation = np.zeros(self.estimate.n_states, bool)
        initiation[states] = True
        return replace(self.options[option], initiation=initiation)

    def _draw_mdps(self, n_draws: int, rng: np.random.Generator) -> MDP:
        seen = self.seen
        shape = n_draws, len(seen.pair)
        standard_error = np.sqrt(seen.reward_variance / seen.counts)
        reward = seen.reward + rng.standard_normal(shape) * standard_error
        weight = rng.standard_gamma(seen.counts, shape)
        sink_weight = extra_weights(rng, (n_draws, self.spaces.feasible.size))
        return copies_with_sink(seen, self.spaces, weight, reward, sink_weight)
