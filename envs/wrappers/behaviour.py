"""Options as plain functions of the observation, for running them in Python."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from ..._util.errors import SojournError
from ..._util.random import cumulative
from ..._util.validation import check_number, is_distribution
from ...core.option import Option, option_labels
from ...core.spaces import DiscreteSpaces
from ...core.tabular_option import TabularOption, availability, check_action_numbers, tabulate
from ..spaces import Numbering, numbering
from ..to_table import domain_of


@dataclass(frozen=True, eq=False)
class Behaviour:
    """A list of options over one environment. Functions are called only where they are needed."""

    options: Sequence[Option]
    tabled: list[TabularOption]  # with a placeholder for each part that is a function
    domain: DiscreteSpaces
    states: Numbering | None  # None where no option needs the observation to be numbered
    action_space: gym.Space
    masks: np.ndarray
    start_rules: list[tuple[int, Any]]

    def state(self, observation: Any) -> int:
        return 0 if self.states is None else self.states.index(observation)

    def label(self, observation: Any) -> Any:
        if self.states is None:
            return observation
        return self.domain.state_labels[self.state(observation)]

    def mask(self, observation: Any) -> np.ndarray:
        mask = self.masks[self.state(observation)].copy()
        for index, initiation in self.start_rules:
            mask[index] = bool(initiation(observation))
        return mask

    def may_start(self, index: int, observation: Any, allowed: np.ndarray) -> bool:
        """Whether the mask [A] allows whatever an option may do first."""
        policy = self.options[index].policy
        if not callable(policy):
            return bool(allowed[self.tabled[index].actions_in(self.state(observation))].all())
        choice = self._choice(index, observation)
        return bool(allowed[np.flatnonzero(choice) if np.ndim(choice) else choice].all())

    def action(self, index: int, observation: Any, rng: np.random.Generator) -> Any:
        policy: Any = self.options[index].policy
        space = self.action_space
        if not isinstance(space, gym.spaces.Discrete):
            return policy(observation)
        if callable(policy):
            choice = self._choice(index, observation)
        else:
            choice = self.tabled[index].policy[self.state(observation)]
        if not isinstance(choice, int) and np.ndim(choice):
            choice = cumulative(choice).searchsorted(rng.random(), side="right")
        return int(choice) + int(space.start)

    def _choice(self, index: int, observation: Any) -> Any:
        """What a policy that is a function says: an action's index, or probabilities [A]."""
        space: Any = self.action_space
        choice = self.options[index].policy(observation)
        if np.ndim(choice) == 0:
            if not (choice == int(choice) and 0 <= choice - space.start < space.n):
                raise self._fault(index, observation, f"action {choice!r} is outside {space}")
            return int(choice) - int(space.start)
        if np.shape(choice) != (space.n,) or not is_distribution(np.asarray(choice)):
            raise self._fault(index, observation, f"{choice!r} is not a distribution over actions")
        return choice

    def ends(self, index: int, observation: Any, rng: np.random.Generator) -> bool:
        rule: Any = self.options[index].termination
        if not callable(self.options[index].termination):
            beta = self.tabled[index].termination[self.state(observation)]
        elif not 0 <= (beta := float(rule(observation))) <= 1:
            check_number(f"option {self.tabled[index].label!r}: termination", beta, 0, 1)
        return bool(beta == 1 or (beta > 0 and rng.random() < beta))

    def _fault(self, index: int, observation: Any, fault: str) -> SojournError:
        label = self.tabled[index].label
        return SojournError(f"option {label!r}, state {self.label(observation)!r}: {fault}")


def behaviour(env: gym.Env, options: Sequence[Option]) -> Behaviour:
    labels = option_labels(options)
    actions = env.action_space
    discrete = isinstance(actions, gym.spaces.Discrete)
    for label, option in zip(labels, options, strict=True):
        if not discrete and not callable(option.policy):
            raise SojournError(f"option {label!r}: over {actions}, the policy must be a function")
        if discrete:
            check_action_numbers(option, label, int(actions.start))
    parts = [
        {name: getattr(option, name) for name in ("policy", "termination", "initiation")}
        for option in options
    ]
    placeholders = [
        {name: None if name == "initiation" else 0 for name in part if callable(part[name])}
        for part in parts
    ]
    by_state = any(np.ndim(value) for part in parts for value in part.values())
    states = numbering(env.observation_space)
    if states is not None and discrete and (by_state or states.kind is int):
        domain = domain_of(env)
    elif by_state:
        raise SojournError(
            "options given as arrays need discrete observations and actions; over "
            f"{env.observation_space} and {actions}, give functions of the observation"
        )
    else:
        n_actions = int(actions.n) if discrete else 1
        states, domain = (
            None,
            DiscreteSpaces(range(1), range(n_actions), np.ones((1, n_actions), bool)),
        )
    if any(placeholders):
        domain = domain._replace(mdp=None)  # feasibility can then be checked only as they run
    pairs = zip(options, placeholders, strict=True)
    by_index = domain._replace(first_action=0)  # as the placeholders are
    tabled = tabulate([replace(option, **swap) for option, swap in pairs], by_index)
    start_rules = [(i, o.initiation) for i, o in enumerate(options) if callable(o.initiation)]
    masks = availability(tabled).astype(np.int8)
    return Behaviour(options, tabled, domain, states, actions, masks, start_rules)
