"""Certainty equivalence: the exact option model of the fitted one-step MDP.

What the steps leave unknown goes to one extra state, in which every option ends. The chance of
ending there is then the part of an option's outcome that is unresolved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._util.csr import CSR
from .._util.validation import check_gamma
from ..core.counts import TransitionCounts, count_transitions
from ..core.mdp import MDP
from ..core.option import Option
from ..core.option_model import OptionModel
from ..core.pair_models import MAX_UNRESOLVED, PairModels, kill_probability
from ..core.pairs import Pairs
from ..core.spaces import DiscreteSpaces
from ..core.tabular_option import TabularOption, tabulate
from ..core.trajectories import Rollouts, check_rollouts
from ..planners.exact_models.assembly import tabular_model
from .fit import Fit
from .uncertainty.bootstrap import Cells, Draws, extra_weights
from .uncertainty.return_bounds import extremes


def certainty_equivalent(
    data: Rollouts, options: Sequence[Option], gamma: float, reward_range: Any = None
) -> Fit:
    """Every step informs every option, including options that were never run.

    `counts` are the steps taken from each state that the option could have taken, and `unresolved`
    is its chance of coming to a state and action that were never tried.
    """
    evidence = step_evidence(data, options, gamma, "certainty_equivalent")
    return evidence.fit(data, evidence.open_model(), reward_range)


def fitted_option_model(
    counts: TransitionCounts, spaces: DiscreteSpaces, options: list[TabularOption], gamma: float
) -> OptionModel:
    """The options' exact model in the MDP that `counts` describe, where the counts resolve it."""
    evidence = StepEvidence(counts, spaces, options, gamma)
    return evidence.closed(evidence.open_model())[0]


def step_evidence(
    data: Rollouts, options: Sequence[Option], gamma: float, method: str
) -> "StepEvidence":
    steps, domain = check_rollouts(data).require_steps(method)
    return StepEvidence(
        count_transitions(steps, domain), domain, tabulate(options, domain), check_gamma(gamma)
    )


@dataclass(frozen=True, eq=False)
class StepEvidence:
    seen: TransitionCounts
    domain: DiscreteSpaces
    options: list[TabularOption]
    gamma: float
    estimate: OptionModel | None = None

    @property
    def largest_discount(self) -> float:
        return self.gamma

    def open_mdp(self) -> MDP:
        """The observed frequencies, with the extra state last."""
        untried = self.seen.visit_counts(self.domain) == 0
        return self._stacked(self.seen.counts[None], self.seen.reward[None], 1.0 * untried[None])

    def open_model(self) -> OptionModel:
        options = [option.tiled(1, extra=1) for option in self.options]
        return tabular_model(self.open_mdp(), options, self.gamma)

    def closed(self, model: OptionModel) -> tuple[OptionModel, np.ndarray]:
        """An open model without its extra state, and what is unresolved [S,O]."""
        rows, n_states = model.known_pairs, model.n_states - 1
        unresolved, unseen = self._open(rows)
        known = np.flatnonzero((unresolved < 1) & (unseen <= MAX_UNRESOLVED))
        pairs = Pairs(rows.pairs.index, n_states, model.n_options)  # the extra state has none
        transition = CSR.of(rows.transition.take(known).to_sparse()[:, :n_states]).frozen()
        ending = (rows.ending + unresolved)[known]
        known_pairs = PairModels(
            pairs=pairs.take(known),
            reward=rows.reward[known],
            duration=rows.duration[known],
            ending=ending,
            kill_probability=kill_probability(transition, ending, self.gamma),
            transition=transition,
            exit=CSR.of(rows.exit.take(known).to_sparse()[:, :n_states]).frozen(),
        )
        closed = OptionModel(
            gamma=self.gamma,
            known_pairs=known_pairs,
            state_labels=self.domain.state_labels,
            option_labels=model.option_labels,
            offered=pairs.table(True, elsewhere=False),
        )
        return closed, pairs.table(unresolved, elsewhere=np.nan)

    def fit(self, data: Rollouts, open_model: OptionModel, reward_range: Any) -> Fit:
        model, unresolved = self.closed(open_model)
        tries, states = self.seen.visit_counts(self.domain), np.arange(model.n_states)
        n_actions = len(self.domain.action_labels)
        counts = [(option.action_weights(states, n_actions) > 0) @ tries for option in self.options]
        limits = extremes(replace(data, options=self.options), model, reward_range)
        counts = np.transpose(counts).astype(np.int64) * model.available
        return Fit(model, counts, unresolved, replace(self, estimate=model), limits)

    def cells(self) -> Cells:
        assert self.estimate is not None
        exits = self.estimate.exit.tocoo()
        discounted = self.estimate.transition[exits.row, exits.col] if exits.nnz else exits.data
        return Cells(exits.row, exits.col, np.zeros(exits.nnz, bool), exits.data, discounted)

    def exits(self, pair: int) -> np.ndarray:
        drawn = self.draw(np.array([pair]), 1, np.random.default_rng(0))
        return np.unique(drawn.transition.indices)

    def size(self, pairs: np.ndarray) -> int:
        assert self.estimate is not None
        entries = np.diff(self.estimate.exit.indptr)[pairs].sum()
        return int(entries) + 2 * len(self.seen.pair) + self.estimate.reward.size

    def draw(self, pairs: np.ndarray, count: int, rng: np.random.Generator) -> Draws:
        seen, n_states = self.seen, len(self.domain.state_labels)
        noise = rng.standard_normal((count, len(seen.pair)))
        mdp = self._stacked(
            rng.standard_gamma(seen.counts, noise.shape),
            seen.reward + noise * np.sqrt(seen.reward_variance / seen.counts),
            extra_weights(rng, (count, self.domain.feasible.size)),
        )
        state, option = np.divmod(pairs, len(self.options))
        used, option = np.unique(option, return_inverse=True)
        options = [
            replace(self.options[each], initiation=np.isin(np.arange(n_states), state[option == i]))
            for i, each in enumerate(used)
        ]
        model = tabular_model(mdp, [each.tiled(count, extra=1) for each in options], self.gamma)
        drawn = model.known_pairs
        rows = drawn.pairs.rows_of(
            (state + n_states * np.arange(count)[:, None]) * len(used) + option
        )
        moves = drawn.transition.take(rows.ravel()).to_sparse()[:, :-1]
        parts = moves.data, moves.indices % n_states, moves.indptr
        transition = sparse.csr_array(parts, shape=(rows.size, n_states))
        return Draws(drawn.reward[rows], self._open(drawn)[1][rows], transition)

    def _open(self, rows: PairModels) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's chance of ending in the extra state, and that chance discounted to then."""
        last = np.arange(rows.pairs.n_states) == rows.pairs.n_states - 1
        chance = np.minimum(rows.exit.matvec(last), 1)
        return chance, rows.transition.matvec(last) / self.gamma if self.gamma else chance

    def _stacked(self, weight: np.ndarray, reward: np.ndarray, unseen: np.ndarray) -> MDP:
        """One copy of the states for each row of the weights, and the extra state after them."""
        seen, (n_states, n_actions) = self.seen, self.domain.feasible.shape
        copies, extra = np.arange(len(weight))[:, None], len(weight) * n_states
        feasible = np.flatnonzero(self.domain.feasible)
        pair = np.concatenate([seen.pair, feasible]) + self.domain.feasible.size * copies
        weight = np.hstack([weight, unseen[:, feasible]])

        def column(of_seen: Any, of_unseen: Any, of_extra: Any) -> np.ndarray:
            filled = np.empty(pair.shape, np.asarray(of_seen).dtype)
            filled[:, : len(seen.pair)], filled[:, len(seen.pair) :] = of_seen, of_unseen
            return np.append(filled, of_extra)

        return MDP.from_columns(
            *np.divmod(np.append(pair, extra * n_actions), n_actions),
            np.append(weight / np.bincount(pair.ravel(), weight.ravel())[pair], 1),
            column(seen.next_state + n_states * copies, extra, extra),
            column(reward, 0, 0),
            column(seen.terminated, False, True),
            n_states=extra + 1,
            action_labels=self.domain.action_labels,
            state_labels=[*self.domain.state_labels, object()] if extra == n_states else None,
        )
