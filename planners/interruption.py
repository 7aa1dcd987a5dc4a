"""Values when a running option may be stopped in order to choose again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..core.chain import Chain, flat_chain
from ..core.errors import check_gamma
from ..core.labels import labelled, named
from ..core.mdp import MDP
from ..core.option import Option
from ..core.option_table import TabledOption, availability, stranded
from ..core.policy import policy_matrix
from ..core.rows import Rows, Sparse
from .models import tabulate_over
from .optimum import optimum
from .problem import Answer, Problem
from .step_rounding import chain_rounding


@dataclass(frozen=True, eq=False)
class Interrupted:
    """`v` [S] and `q` [S,O] with interruption, and the `policy` that chooses at decisions.

    `stops` lists each `state` and `option` at which a run is stopped. For an option with a
    timeout, `steps_run` says when; it is missing for the others, which stop whenever they get
    there.
    """

    v: np.ndarray
    q: np.ndarray
    policy: np.ndarray
    stops: pd.DataFrame
    error_bound: float


def evaluate_interrupted(
    mdp: MDP, options: Sequence[Option], gamma: float, policy: Any, tol: float | None = 1e-8
) -> Interrupted:
    """The value of `policy` when options stop once going on is worth less than choosing again.

    Both sides of that comparison are the policy's values without interruption.
    """
    flat = _Flat(mdp, tabulate_over(mdp, options), check_gamma(gamma), tol)
    chain = flat.chain
    chance = policy_matrix(policy, flat.available, mdp.state_labels, flat.labels)
    weight = np.where(flat.starting, chance[chain.state[chain.node], chain.option], 1.0)
    rows = np.arange(len(weight))
    mixture = sparse.csr_array((weight, (chain.node, rows)), shape=(len(chain.state), len(rows)))
    nodes = np.arange(len(chain.state))
    plain = flat.solve(nodes, mixture)
    stopped = (plain.v < plain.v[chain.state] - 2 * plain.bound) & flat.may_stop
    answer = flat.solve(nodes, mixture[np.where(stopped, chain.state, nodes)])
    certain = np.ndim(policy) != 2
    followed = np.where(chance.any(axis=1), chance.argmax(axis=1), -1) if certain else chance
    return flat.result(answer, followed, stopped)


def solve_interrupted(
    mdp: MDP, options: Sequence[Option], gamma: float, tol: float | None = 1e-8
) -> Interrupted:
    """The best values when both the choices and the stopping are optimal."""
    return tabled_interrupted(mdp, tabulate_over(mdp, options), check_gamma(gamma), tol)


def tabled_interrupted(
    mdp: MDP, options: list[TabledOption], gamma: float, tol: float | None
) -> Interrupted:
    flat = _Flat(mdp, options, gamma, tol)
    chain, n_rows = flat.chain, len(flat.chain.node)
    # A running option can go on, or take any row of the decision in its state.
    own = sparse.csr_array(
        (np.ones(n_rows), (chain.node, np.arange(n_rows))), (len(chain.state), n_rows)
    )
    empty = sparse.csr_array(own[: mdp.n_states].shape)
    choices = sparse.hstack([own, sparse.vstack([empty, own[chain.state[mdp.n_states :]]])]).tocsr()
    idle = np.flatnonzero(np.diff(choices.indptr) == 0)
    node = np.concatenate([Rows.of(choices).owners(), idle])
    order = np.argsort(node, kind="stable")
    row = np.concatenate([choices.indices % max(n_rows, 1), np.full(len(idle), n_rows)])[order]
    answer = flat.solve(node[order], sparse.eye_array(n_rows + 1, n_rows, format="csr")[row])
    taken = row[answer.choice]
    stopped = flat.may_stop & (np.append(chain.node, -1)[taken] != np.arange(len(taken)))
    return flat.result(answer, np.append(chain.option, -1)[taken[: mdp.n_states]], stopped)


class _Flat:
    """The flat chain of a set of options, and how to solve problems made of its rows."""

    def __init__(
        self, mdp: MDP, options: list[TabledOption], gamma: float, tol: float | None
    ) -> None:
        self.mdp, self.options, self.gamma, self.tol = mdp, options, gamma, tol
        self.chain: Chain = flat_chain(mdp, options)
        self.rounding = chain_rounding(mdp, options, self.chain)
        self.available, self.labels = availability(options), [option.label for option in options]
        self.starting = self.chain.node < mdp.n_states
        deciding: Any = self.available.any(axis=1)
        self.may_stop = (self.chain.steps_run > 0) & deciding[self.chain.state]
        if (lost := (self.chain.moves.sum(axis=0)[: mdp.n_states] > 0) & ~deciding).any():
            raise stranded(named(mdp.state_labels, lost))

    def solve(self, node: np.ndarray, mixture: Sparse) -> Answer:
        """Each choice is a mixture of rows of the chain. An empty one just ends."""
        chain, gamma = self.chain, self.gamma
        leak = mixture @ (1 - gamma + gamma * chain.ending) + (mixture.sum(axis=1) == 0)
        problem = Problem.of(
            node, mixture @ chain.reward, leak, Rows.of(gamma * mixture @ chain.moves)
        )
        labels = self.mdp.state_labels
        return optimum(
            problem,
            self.tol,
            lambda nodes: named(labels, np.unique(chain.state[nodes])),
            self.rounding.mixed(mixture, chain.reward),
        )

    def result(self, answer: Answer, policy: np.ndarray, stopped: np.ndarray) -> Interrupted:
        chain, starting = self.chain, self.starting
        q = np.full(self.available.shape, -np.inf)
        backed = chain.reward + self.gamma * (chain.moves @ answer.v)
        q[chain.node[starting], chain.option[starting]] = backed[starting]
        v = np.where(self.available.any(axis=1), answer.v[: len(q)], -np.inf)
        option = chain.option[stopped[chain.node]]
        counts = np.array([each.timeout is not None for each in self.options])[option]
        stops = {
            "state": labelled(chain.state[stopped], self.mdp.state_labels),
            "option": labelled(option, self.labels),
            "steps_run": pd.Series(chain.steps_run[stopped], dtype="Int64").where(counts),
        }
        return Interrupted(v, q, policy, pd.DataFrame(stops), answer.bound)
