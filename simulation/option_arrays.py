"""Fixed options, and a fixed way of choosing among them, as compiled code reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._util.csr import offsets
from .._util.jit import jit_also
from .._util.random import cumulative, pick
from ..core.execution import NO_TIMEOUT
from ..core.policy import policy_matrix
from ..core.regime import Regime
from ..core.tabular_option import TabularOption
from .agent_protocol import Context, OptionArrays, Problem

# Single precision keeps both in eight bytes, so that more of an option stays in the cache.
_ACTION_AND_BETA = np.dtype([("action", "i4"), ("beta", "f4")])


def option_arrays(options: Sequence[TabularOption], n_actions: int) -> OptionArrays:
    n_states = len(options[0].initiation)
    by_state = np.zeros((len(options), n_states), _ACTION_AND_BETA)
    timeout = np.full(len(options), NO_TIMEOUT)
    cdfs = [np.empty((0, n_actions))]
    n_cdf_rows = 0
    for index, option in enumerate(options):
        by_state["beta"][index] = 1 if option.one_step else option.termination
        if option.timeout is not None and not option.one_step:
            timeout[index] = option.timeout
        if option.policy.ndim == 1:
            by_state["action"][index] = option.policy
        else:
            by_state["action"][index] = -1 - n_cdf_rows - np.arange(n_states)
            cdfs.append(cumulative(option.policy))
            n_cdf_rows += n_states
    return OptionArrays(by_state=by_state, action_cdf=np.concatenate(cdfs), timeout=timeout)


@jit_also
def beta_of(options: OptionArrays, option: int, state: int) -> float:
    """β, widened from the single precision in which it is kept."""
    return np.float64(options.by_state[option, state].beta)


class MaskedChoice(Exception):
    """A fixed policy chooses an option, the argument, where a mask rules it out."""


class PolicyOverOptions(NamedTuple):
    """State s chooses among `option[first[s]:stop[s]]`: uniformly if `cdf` is empty."""

    first: np.ndarray
    stop: np.ndarray
    option: np.ndarray
    cdf: np.ndarray  # cumulative within each state

    def restrict(self, state: int, available: np.ndarray) -> None:
        """Stop choosing the options that are not `available` [O] in a state."""
        chosen = self.option[self.first[state] : self.stop[state]]
        is_kept = available[chosen]
        if len(self.cdf) and not is_kept.all() and available.any():
            raise MaskedChoice(int(chosen[~is_kept][0]))
        kept = chosen[is_kept]
        chosen[: len(kept)] = kept
        self.stop[state] = self.first[state] + len(kept)


def policy_over_options(problem: Problem, policy: Regime | None) -> PolicyOverOptions:
    """From options [S] or probabilities [S,O]. None is uniform over the available options."""
    is_chosen = problem.available
    cdf = np.empty(0)
    if policy is not None:
        labels = tuple(option.label for option in problem.options)
        matrix = policy_matrix(policy, problem.available, problem.spaces.state_labels, labels)
        is_chosen = matrix > 0
        cdf = cumulative(matrix)[is_chosen]
    state, option = np.nonzero(is_chosen)
    edges = offsets(state, problem.n_states)
    return PolicyOverOptions(
        first=edges[:-1], stop=edges[1:].copy(), option=option.astype(np.uint32), cdf=cdf
    )


@jit_also
def draw_option(policy: PolicyOverOptions, context: Context) -> int:
    first = policy.first[context.state]
    stop = policy.stop[context.state]
    u = context.random()
    place = pick(policy.cdf[first:stop], u) if len(policy.cdf) else int(u * (stop - first))
    return policy.option[np.uint64(first + place)]
