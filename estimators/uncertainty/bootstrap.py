"""Intervals by the Bayesian bootstrap, with one extra observation whose outcome is left open.

The open part is put at the worst possible outcome for a lower limit and at the best for an upper
one. That is what covers an exit that was never seen.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse, special

from ..._util.csr import CSR, Sparse
from ..._util.validation import check_number
from ...planners.solvers import BellmanProblem, solve_bellman, solve_from_guess

_ENTRIES_AT_ONCE = 2_000_000
_DRAWS_IN_A_TAIL = 20
_LEAST_DRAWS = 400
_QUANTILES = 2**14
_SWEEP_SIZE = 50  # states; with fewer, exact solves are quicker than sweeps


class Draws(NamedTuple):
    """B plausible models of P pairs."""

    reward: np.ndarray  # [B,P]
    open: np.ndarray  # [B,P]: the discounted chance of an outcome of which nothing is known
    transition: Sparse  # [B·P,S]


class Cells(NamedTuple):
    """The estimated chance of each outcome of each pair, and that chance discounted."""

    pair: np.ndarray
    next_state: np.ndarray
    terminated: np.ndarray
    probability: np.ndarray
    discounted: np.ndarray


class Evidence(Protocol):
    """What an estimate was made from."""

    @property
    def largest_discount(self) -> float: ...

    def cells(self) -> Cells: ...

    def exits(self, pair: int) -> np.ndarray:
        """The states in which a draw can have the pair end."""
        ...

    def size(self, pairs: np.ndarray) -> int:
        """About how many entries one draw takes."""
        ...

    def draw(self, pairs: np.ndarray, count: int, rng: np.random.Generator) -> Draws: ...


def extra_weights(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """The weight of each pair's extra observation.

    Its upper 2.5% point is that of one ordinary observation, which a single pair needs. Its mean
    is under half of that, since the extras of all the pairs on a path add up, and an outcome's
    expected unseen share is at most 1/e of an observation.
    """
    return _extra_quantiles()[rng.integers(_QUANTILES, size=shape, dtype=np.uint16)]


@cache
def _extra_quantiles() -> np.ndarray:
    """A gamma law, as a table that is quicker to draw from. No weight is lost in rounding."""
    return np.maximum(
        3 * special.gammaincinv(0.15, (np.arange(_QUANTILES) + 0.5) / _QUANTILES), 1e-4
    )


class Bootstrap:
    """The same draws of `pairs` each time it is looped over, a batch at a time."""

    def __init__(self, evidence: Evidence, pairs: np.ndarray, level: float, seed: int) -> None:
        tail = (1 - check_number("level", level, 0.01, 0.999)) / 2
        self.evidence, self.pairs, self.seed = evidence, pairs, seed
        self.count = max(_LEAST_DRAWS, math.ceil(_DRAWS_IN_A_TAIL / tail - 1e-6))
        self.rank = int(tail * self.count + 1e-6)

    def __iter__(self) -> Iterator[Draws]:
        rng = np.random.default_rng(self.seed)
        batch = max(1, _ENTRIES_AT_ONCE // max(1, self.evidence.size(self.pairs)))
        for done in range(0, self.count, batch):
            yield self.evidence.draw(self.pairs, min(batch, self.count - done), rng)

    def limits(self, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """[2,n]: from draws [B,n] of the low side and of the high side, keeping only the tails."""
        tails: list[np.ndarray] = []
        for low, high in batches:
            tails.append(np.stack([low, -high]))
            if sum(tail.shape[1] for tail in tails) >= 2 * self.rank:
                kept = np.partition(np.concatenate(tails, axis=1), self.rank - 1, axis=1)
                tails = [kept[:, : self.rank]]
        limits = np.sort(np.concatenate(tails, axis=1), axis=1)[:, self.rank - 1]
        return limits * [[1], [-1]]


def reward_limits(bootstrap: Bootstrap, worst: np.ndarray, best: np.ndarray) -> np.ndarray:
    return bootstrap.limits(
        (each.reward + each.open * worst, each.reward + each.open * best) for each in bootstrap
    )


def transition_limits(bootstrap: Bootstrap, place: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The limits of p^o from each of the pairs `bootstrap.pairs[place]` to each `state`."""

    def sides(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        rows = place + len(bootstrap.pairs) * np.arange(len(draws.open))[:, None]
        seen = np.reshape(draws.transition[rows.ravel(), np.tile(state, len(rows))], rows.shape)
        return seen, seen + draws.open[:, place] * bootstrap.evidence.largest_discount

    return bootstrap.limits(map(sides, bootstrap))


def q_limits(bootstrap: Bootstrap, state: np.ndarray, worst: float, best: float) -> np.ndarray:
    """The limits of the optimal Q for pairs in each `state`, given the range of all values.

    The upper limit plans afresh in each draw. The lower one holds to one policy, since planning
    on a draw would exploit its noise.
    """
    deciding, node = np.unique(state, return_inverse=True)
    cautious = _cautious_policy(bootstrap, deciding, node, worst) if np.isfinite(worst) else None

    guess = None if cautious is None or len(deciding) < _SWEEP_SIZE else cautious[2]

    def sides(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.full(draws.open.shape, worst), np.full(draws.open.shape, best)
        copies = np.arange(len(low))[:, None]
        if cautious is not None:
            choice, luck, _ = cautious
            problem = _stacked(draws, deciding, node, worst)
            chosen = (choice + len(node) * copies).ravel()
            reward = problem.reward[chosen] - np.tile(luck, len(copies))
            fixed = problem.kill_probability[chosen], problem.transition.take(chosen)
            low = _q(problem, BellmanProblem(np.arange(len(chosen) + 1), reward, *fixed), guess, -1)
        if np.isfinite(best):
            problem = _stacked(draws, deciding, node, best)
            high = _q(problem, problem, guess, 1)
        return low.reshape(draws.open.shape), high.reshape(draws.open.shape)

    return np.clip(bootstrap.limits(map(sides, bootstrap)), worst, best)


def _cautious_policy(
    bootstrap: Bootstrap, deciding: np.ndarray, node: np.ndarray, worst: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best choices under the mean of the low draws, how much each owes to luck, and the values.

    Picking the best of several close options overrates it. The draws show by how much, except
    that their options differ by noise as well, which hides a factor of up to √2.
    """
    size, totals = len(node), []
    for draws in bootstrap:
        adding = sparse.hstack([sparse.eye_array(size)] * len(draws.open), "csr")
        parts = draws.reward.sum(axis=0), draws.open.sum(axis=0), adding @ draws.transition
        totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else parts
    reward, unseen, transition = (total / bootstrap.count for total in totals)
    mean = _stacked(Draws(reward[None], unseen[None], transition), deciding, node, worst)
    answer = solve_bellman(mean, None, str)
    q, luck = mean.reward + mean.transition.matvec(answer.v), np.zeros(len(deciding))
    if size > len(deciding):
        v = np.full(transition.shape[1], worst)
        v[deciding] = answer.v
        for draws in bootstrap:
            onward = (draws.transition @ v).reshape(draws.open.shape)
            for drawn in draws.reward + draws.open * worst + onward:
                luck += (drawn - q)[mean.best(drawn)]
    return answer.choice, math.sqrt(2) * np.maximum(luck, 0) / bootstrap.count, answer.v


def _stacked(
    draws: Draws, deciding: np.ndarray, node: np.ndarray, unknown: float
) -> BellmanProblem:
    """All the draws as one problem. Open outcomes, and states with no data, are worth `unknown`."""
    count, size = draws.open.shape
    outside = np.ones(draws.transition.shape[1])
    outside[deciding] = 0
    reward = draws.reward.ravel() + unknown * (draws.open.ravel() + draws.transition @ outside)
    rows = CSR.of(draws.transition[:, deciding])
    leak = np.maximum(1 - rows.matvec(np.ones(len(deciding))), 1e-16)
    column = rows.indices + len(deciding) * (rows.row_indices() // size)
    rows = rows._replace(indices=column.astype(np.int32), width=count * len(deciding))
    return BellmanProblem.of(
        (node + len(deciding) * np.arange(count)[:, None]).ravel(), reward, leak, rows
    )


def _q(
    problem: BellmanProblem, followed: BellmanProblem, guess: np.ndarray | None, side: int
) -> np.ndarray:
    """Q in `problem` from the values of `followed`, erring if at all toward `side`.

    The draws resemble each other, so sweeps from one `guess` are usually the quickest way.
    """
    if guess is None:
        return problem.backup(solve_bellman(followed, None).v)
    copies = followed.n_nodes // len(guess)
    order = np.argsort(-guess, kind="stable") + len(guess) * np.arange(copies)[:, None]
    tol = 1e-6 * np.abs(followed.reward).max()
    solution = solve_from_guess(followed, np.tile(guess, copies), order.ravel(), tol)
    return problem.backup(solution.v + side * solution.bound)
