"""The same table and options, written for the simpleoptions package."""

import random
from bisect import bisect
from itertools import accumulate

from simpleoptions import BaseEnvironment, BaseOption, OptionAgent, PrimitiveOption


class Table(BaseEnvironment):
    def __init__(self, mdp):
        super().__init__()
        self.table = mdp.to_table()
        self.cuts = {
            (state, action): list(accumulate(outcome[0] for outcome in outcomes[:-1]))
            for state, row in self.table.items()
            for action, outcomes in row.items()
        }
        self.ends = {s for s, row in self.table.items() if all(o[3] for o in row[0])}

    def reset(self, state=None):
        self.current_state = 0
        return 0

    def step(self, action, state=None):
        state = self.current_state
        _, after, reward, over = self.table[state][action][
            bisect(self.cuts[state, action], random.random())
        ]
        self.current_state = after
        return after, reward, over, {}

    def get_state_space(self):
        return set(self.table)

    def get_action_space(self):
        return {0, 1, 2, 3}

    def get_available_actions(self, state=None):
        return [] if self.is_state_terminal(state) else [0, 1, 2, 3]

    def is_state_terminal(self, state=None):
        return (self.current_state if state is None else state) in self.ends

    def get_initial_states(self):
        return [0]

    def get_successors(self, state=None, actions=None):
        raise NotImplementedError

    def render(self, mode="human"):
        raise NotImplementedError

    def close(self):
        pass


class Hallway(BaseOption):
    def __init__(self, option, moves):
        self.name = option.name  # the agent runs copies, which must count as the same option
        self.starts, self.beta = option.initiation.tolist(), option.termination.tolist()
        self.moves = [moves[action] for action in option.policy]

    def initiation(self, state):
        return self.starts[state]

    def policy(self, state, test=False):
        return self.moves[state]

    def termination(self, state):
        return self.beta[state]

    def __hash__(self):
        return hash(self.name)

    def __eq__(self, other):
        return isinstance(other, Hallway) and self.name == other.name

    def __ne__(self, other):
        return not self == other

    def __str__(self):
        return self.name

    __repr__ = __str__


def rival_steps(env, options, gamma, steps, intra):
    """A function that learns for `steps` more. Without `intra`, those updates are skipped."""
    table = Table(env.unwrapped.mdp)
    moves = [PrimitiveOption(action, table) for action in range(4)]
    table.set_options([*moves, *(Hallway(option, moves) for option in options[4:])])
    agent = OptionAgent(
        table, epsilon=0.1, macro_alpha=1 / 8, intra_option_alpha=1 / 8, gamma=gamma
    )
    if not intra:
        agent.intra_option_learn = lambda *_, **__: None
    return lambda: agent.run_agent(num_epochs=1, epoch_length=steps, verbose_logging=False)
