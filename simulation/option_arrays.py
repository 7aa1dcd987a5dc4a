"""Fixed options, and a fixed way of choosing among them, as compiled code reads them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._util.csr import offsets
from .._util.jit import Records, jit_inline
from .._util.random import cumulative, pick, uniform
from ..core.policy import policy_matrix
from ..core.tabular_option import TabularOption

if TYPE_CHECKING:
    from .simulator import Simulation

# A negative action −1−i stands for row i of `mixed`.
_CUE = np.dtype([("action", "i4"), ("termination", "f4")])


class Scripts(NamedTuple):
    cues: Records  # [O,S], so that the part of a local option in use is compact
    mixed: np.ndarray  # [rows, A]: cumulative chances of actions
    timeout: np.ndarray  # [O]; −1 for none


class Chooser(NamedTuple):
    """State s offers `option[first[s]:stop[s]]`: with equal chances if `chances` is empty."""

    first: np.ndarray
    option: np.ndarray
    chances: np.ndarray  # cumulative within each state
    stop: np.ndarray = np.empty(0, np.int64)  # empty only in a pickle from version 0.1

    def restrict(self, state: int, available: np.ndarray) -> None:
        """Stop offering the options that are not `available` [O] in a state."""
        offered = self.option[self.first[state] : self.stop[state]]
        kept = offered[available[offered]]
        if len(self.chances) and len(kept) < len(offered) and available.any():
            raise MaskedChoice(int(offered[~available[offered]][0]))
        offered[: len(kept)] = kept
        self.stop[state] = self.first[state] + len(kept)


class MaskedChoice(Exception):
    """A fixed policy chooses an option, the argument, where a mask rules it out."""


def scripts(options: Sequence[TabularOption], n_actions: int) -> Scripts:
    cues = np.empty((len(options), len(options[0].initiation)), _CUE)
    mixed, n_mixed = [np.empty((0, n_actions))], 0
    for row, option in zip(cues, options, strict=True):
        row["termination"] = 1 if option.one_step else option.termination
        if option.policy.ndim == 1:
            row["action"] = option.policy
        else:
            row["action"] = -1 - n_mixed - np.arange(len(row))
            mixed.append(cumulative(option.policy))
            n_mixed += len(row)
    timeouts = [-1 if option.one_step else option.timeout or -1 for option in options]
    return Scripts(cues, np.concatenate(mixed), np.array(timeouts))


def chooser(simulation: "Simulation", policy: Any) -> Chooser:
    """Follows `policy`, options [S] or probabilities [S,O]. None is uniform where available."""
    offered, chances = simulation.available, np.empty(0)
    if policy is not None:
        states = simulation.domain.state_labels
        matrix = policy_matrix(policy, offered, states, simulation.option_labels)
        offered = matrix > 0
        chances = cumulative(matrix)[offered]
    state, option = np.nonzero(offered)
    edges = offsets(state, len(offered))
    return Chooser(edges[:-1], option.astype(np.uint32), chances, stop=edges[1:].copy())


@jit_inline
def draw_option(among: Chooser, run: Any) -> Any:
    low, high = among.first[run.state], among.stop[run.state]
    u = uniform(run.stream)
    place = pick(among.chances[low:high], u) if len(among.chances) else int(u * (high - low))
    return among.option[np.uint64(low + place)]


@jit_inline
def scripted_action(options: Scripts, run: Any) -> Any:
    action = options.cues[run.option, run.state].action
    return pick(options.mixed[-1 - action], uniform(run.stream)) if action < 0 else action


@jit_inline
def termination(options: Scripts, option: int, state: int) -> float:
    """β, widened from the single precision in which it is kept."""
    return np.float64(options.cues[option, state].termination)


@jit_inline
def fires(options: Scripts, run: Any, state: int) -> bool:
    """Whether the running option ends by itself on reaching `state`."""
    beta = termination(options, run.option, state)
    if beta >= 1 or run.duration == options.timeout[run.option]:
        return True
    return beta > 0 and uniform(run.stream) < beta
