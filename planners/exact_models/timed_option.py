"""The exact model of an option with a timeout, by following it one step at a time.

With C, E and R as for a Markov option, P = C + E the whole one-step matrix, and timeout T,

    r = Σ_{t<T} (γC)^t R,    p = γ Σ_{t<T−1} (γC)^t E + γ (γC)^(T−1) P
"""

import math
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from ..._util.csr import Sparse
from ..._util.graphs import leading_to
from ...core.rounding import ROUNDING, RoundingError
from .single_option import ModelRequest, SingleOptionModel

_NEGLIGIBLE = 1e-18


class _Visits(NamedTuple):
    """By start and state: the probability of acting there. Each is sparse until it fills up."""

    before_last: Sparse  # summed over the steps before the last
    discounted_before_last: Sparse
    last: Sparse  # at the last step that is followed
    n_steps: int  # that were followed: the timeout, or fewer if next to nothing runs so long


def timed_option_model(request: ModelRequest, timeout: int) -> SingleOptionModel:
    step, gamma = request.step, request.gamma
    occupancy = _occupancy(request, timeout)
    last_discount = gamma ** (occupancy.n_steps - 1)
    visits = occupancy.before_last + occupancy.last
    discounted_visits = occupancy.discounted_before_last + last_discount * occupancy.last
    timed_out = sparse.csr_array(occupancy.last @ step.moves)
    stopped = sparse.csr_array(occupancy.before_last @ step.termination)
    discounted_stopped = sparse.csr_array(occupancy.discounted_before_last @ step.termination)
    model = SingleOptionModel(
        reward=discounted_visits @ step.reward,
        duration=visits @ np.ones(len(step.states)),
        ending=visits @ step.ending,
        kill_probability=discounted_visits @ request.killed,
        transition=gamma * (discounted_stopped + last_discount * timed_out),
        exit=stopped + timed_out,
    )
    if request.step_error is None:
        return model
    rounding = _summing_error(request, occupancy.n_steps, discounted_visits, model)
    if occupancy.n_steps < timeout:
        still_running = last_discount * (occupancy.last @ np.ones(len(step.states)))
        rounding = _with_tail(rounding, request, still_running, timeout - occupancy.n_steps + 1)
    return model._replace(rounding=rounding)


def _occupancy(request: ModelRequest, timeout: int) -> _Visits:
    goes_on = request.step.continuation
    n_acting, n_starts = len(request.step.states), len(request.step.starts)
    acting: Sparse = sparse.eye_array(n_acting, format="csr")[request.step.starts]
    visits = discounted_visits = acting * 0.0
    is_dense = False
    n_steps = 1
    while n_steps < timeout and acting.sum() >= _NEGLIGIBLE:
        visits = visits + acting
        discounted_visits = discounted_visits + request.gamma ** (n_steps - 1) * acting
        acting = acting @ goes_on
        n_steps += 1
        request.check_room(acting.size)
        if not is_dense and acting.size > n_starts * n_acting / 8:
            request.check_room(n_starts * n_acting)
            acting, visits, discounted_visits = map(_dense, (acting, visits, discounted_visits))
            is_dense = True
            if goes_on.nnz > n_acting * n_acting / 20:
                goes_on = _dense(goes_on)
    return _Visits(visits, discounted_visits, last=acting, n_steps=n_steps)


def _dense(matrix: Sparse) -> Sparse:
    """A dense array, which from here on stands in for the sparse one."""
    return cast(Sparse, matrix.toarray())


def _summing_error(
    request: ModelRequest, n_steps: int, discounted_visits: Sparse, model: SingleOptionModel
) -> RoundingError:
    """Nothing is subtracted, so relative errors simply add up, step by step."""
    assert request.step_error is not None
    step, gamma = request.step, request.gamma
    of_step, reward_size = request.step_error
    most_arrivals = np.bincount(step.continuation.indices).max(initial=0)
    most_visited = np.diff(sparse.csr_array(discounted_visits).indptr).max()
    counted_steps, late_steps = n_steps, 0.0
    if gamma < 1:
        # Steps after these weigh so little that they may be wholly wrong.
        horizon = math.log(_NEGLIGIBLE * (1 - gamma)) / math.log(gamma) if gamma else 1
        if horizon < n_steps:
            counted_steps, late_steps = math.ceil(horizon), 2 * _NEGLIGIBLE
    relative = counted_steps * (of_step + (most_arrivals + 1) * ROUNDING)
    relative += (most_visited + 4) * ROUNDING
    return RoundingError(
        reward=relative * (discounted_visits @ reward_size) + late_steps * reward_size.max(),
        transition=relative * model.transition.sum(axis=1) + late_steps,
        kill_probability=relative * model.kill_probability + late_steps,
    )


def _with_tail(
    rounding: RoundingError, request: ModelRequest, still_running: np.ndarray, steps_left: int
) -> RoundingError:
    """Allow for the runs that were treated as timed out before they were."""
    assert request.step_error is not None
    step, reward_size = request.step, request.step_error.reward_size
    if request.gamma < 1:
        steps_left = min(steps_left, math.ceil(1 / (1 - request.gamma)))
    can_earn = leading_to(step.continuation, reward_size > 0)[step.starts]
    can_be_killed = leading_to(step.continuation, request.killed > 0)[step.starts]
    return RoundingError(
        reward=rounding.reward + still_running * can_earn * steps_left * reward_size.max(),
        transition=rounding.transition + 2 * still_running,
        kill_probability=rounding.kill_probability + still_running * can_be_killed,
    )
