"""Which option a fitted log shows to be the best in each state, and where it shows none."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._util.errors import SojournError
from .._util.graphs import leading_to
from .._util.labels import named
from ..core.option_model import OptionModel
from ..core.pair_models import RIVAL_RUNS, PairModels, Unfinished
from ..planners.infinite_horizon import solve, ties

# An unfinished pair must be able to win by more than this share of the ceiling. A tie is no win.
_TIE = 1e-9


@dataclass(frozen=True, eq=False)
class Verdict:
    """The values and choices that a log supports.

    Attributes
    ----------
    v : ndarray, shape (S,)
        NaN where it depends on how unfinished runs would have ended.
    q : ndarray, shape (P,)
        For each of the model's known pairs, with NaN as for `v`.
    best : ndarray of bool, shape (P,)
    undecided : dict
        For each state that has runs but no best option, by index: why.
    """

    v: np.ndarray
    q: np.ndarray
    best: np.ndarray
    undecided: dict[int, str]


def verdict(
    model: OptionModel,
    runs: np.ndarray,
    min_count: int,
    unknown: float | None = None,
    ceiling: float = np.inf,
) -> Verdict:
    """Choose among the options with `min_count` runs, unless another could be better.

    Parameters
    ----------
    model : OptionModel
        Fitted to a log.
    runs : ndarray, shape (P,)
        The runs of each of its known pairs.
    min_count : int
    unknown : float, optional
        The value of a state in which no run starts.
    ceiling : float
        The most that a whole future can be worth, if that is known.
    """
    known = model.known_pairs
    unfinished = _unfinished(model, ceiling)
    has_runs = known.pairs.listed_states() | unfinished.seen.pairs.listed_states()
    without_runs = known.entered() & ~has_runs
    if without_runs.any() and unknown is None:
        raise SojournError(
            f"runs lead to state {named(model.state_labels, without_runs)}, which no run leaves. "
            "If it ends the episode, name it with --terminal. If it means that the run was cut, "
            "give --column censored=next_state=LABEL. Otherwise value it with --unknown"
        )

    # One exceptional patient must not set a state's value, unless there is nothing else to go by.
    enough = runs >= min_count
    has_enough = known.pairs.take(enough).listed_states()
    candidates = known.take(enough | ~has_enough[known.pairs.state])
    least_runs = min(RIVAL_RUNS, min_count)
    has_known = known.pairs.listed_states()
    rivals = unfinished.take(
        (unfinished.runs >= least_runs) | ~has_known[unfinished.seen.pairs.state]
    )

    open_states = _open_states(model, candidates, rivals, unknown)
    settled = candidates.take(
        ~open_states[candidates.pairs.state] & ~candidates.leads_to(open_states)
    )
    solution = solve(model.knowing(settled), tol=None, unknown=unknown)
    v = np.where(open_states, np.nan, solution.v)
    q = known.backup(v)
    tolerance = 2 * solution.error_bound

    # Each reason replaces those before it, so the most particular comes last.
    undecided = dict.fromkeys(
        np.flatnonzero(has_runs & ~has_enough).tolist(), f"no option has {min_count} runs"
    )
    thin_leaders = ~enough & (runs >= least_runs) & ~(q <= v[known.pairs.state] + tolerance)
    for row in np.flatnonzero(thin_leaders & has_enough[known.pairs.state]).tolist():
        option = model.option_labels[int(known.pairs.option[row])]
        reason = f"{option} could be the best, but has only {runs[row]} runs"
        undecided[int(known.pairs.state[row])] = reason
    undecided |= dict.fromkeys(
        np.flatnonzero(open_states).tolist(),
        "what follows depends on runs that were seldom seen to finish",
    )
    undecided |= _unfinished_reasons(model, unfinished, v, q, tolerance)

    is_decided = ~np.isin(known.pairs.state, list(undecided))
    best = enough & is_decided & ties(q, v[known.pairs.state], solution.error_bound)
    return Verdict(v, q, best, dict(sorted(undecided.items())))


def _unfinished(model: OptionModel, ceiling: float) -> Unfinished:
    if model.unfinished is not None:
        return replace(model.unfinished, ceiling=min(model.unfinished.ceiling, ceiling))
    nothing = model.known_pairs.take(np.zeros(len(model.known_pairs), bool))
    return Unfinished(nothing, unresolved=np.empty(0), runs=np.empty(0), ceiling=0.0)


def _open_states(
    model: OptionModel, candidates: PairModels, rivals: Unfinished, unknown: float | None
) -> np.ndarray:
    """[S]: the states whose value depends on how the runs of the `rivals` would have ended.

    Put all that is unresolved at its best, and plan. A state from which the best policy still
    never takes a rival has the same value however those runs end.
    """
    rival_states = rivals.seen.pairs.listed_states()
    if not rival_states.any():
        return rival_states
    if np.isinf(rivals.ceiling):
        return _leading_to(candidates, rival_states)
    ceiling = max(rivals.ceiling, -np.inf if unknown is None else unknown)
    scale = max(abs(ceiling), np.abs(rivals.seen.reward).max()) or 1.0
    at_best = rivals.seen.reward + rivals.unresolved * ceiling - _TIE * scale
    optimistic = candidates.joined(replace(rivals.seen, reward=at_best))
    without_runs = ceiling if unknown is None else unknown
    best = solve(model.knowing(optimistic), tol=None, unknown=without_runs)
    chosen = optimistic.take(optimistic.pairs.option == best.policy[optimistic.pairs.state])
    takes_rival = chosen.pairs.take(np.isin(chosen.pairs.index, rivals.seen.pairs.index))
    return _leading_to(chosen, takes_rival.listed_states())


def _leading_to(models: PairModels, targets: np.ndarray) -> np.ndarray:
    """[S]: the states from which these pairs can reach the mask `targets`."""
    moves = models.transition.to_sparse().tocoo()
    edges = models.pairs.state[moves.row], moves.col
    graph = sparse.csr_array((moves.data, edges), shape=(len(targets), len(targets)))
    return leading_to(graph, targets)


def _unfinished_reasons(
    model: OptionModel, unfinished: Unfinished, v: np.ndarray, q: np.ndarray, tolerance: float
) -> dict[int, str]:
    """For each state with an unfinished pair that could win: about the one with most runs."""
    pairs, known = unfinished.seen.pairs, model.known_pairs
    best_known = np.full(model.n_states, np.nan)
    np.fmax.at(best_known, known.pairs.state, q)
    contenders = np.flatnonzero(unfinished.could_win(v, tolerance))
    seen_value = unfinished.seen.backup(v)
    reasons = {}
    for row in contenders[np.argsort(unfinished.runs[contenders], kind="stable")].tolist():
        state = int(pairs.state[row])
        reason = (
            f"{model.option_labels[int(pairs.option[row])]} could be the best, but "
            f"{unfinished.unresolved[row]:.0%} of it was still running when follow-up ended"
        )
        if seen_value[row] > best_known[state]:
            reason += (
                f"; what was seen of it is worth {seen_value[row]:.4g}, against "
                f"{best_known[state]:.4g} for the best option that is known"
            )
        reasons[state] = reason
    return reasons
