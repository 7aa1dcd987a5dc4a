"""The driver that takes its steps from `env.step`, with the masks and durations that come back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._util.errors import SojournError
from ..core.tabular_option import infeasible, no_available_option
from ..envs.durations import DurationReader, Elapsed, overrun
from ..envs.masks import MaskReader
from ..envs.spaces import numbering, reward_value
from ..envs.tabular_env import TabularEnv
from ..envs.to_table import layers
from .cuts import Outcome
from .drivers import NO_STEP, begin, draw_anywhere, give_up_episode, turn_function
from .rule import RESET, STRANDED

if TYPE_CHECKING:
    from .simulator import Simulation

Info = Mapping[str, Any]

_HEEDED = frozenset({"action_mask", "discount", "infeasible"})


class EnvDriver:
    """Runs a rule for a while. All that must outlast the call is kept in the simulation."""

    def __init__(self, world: "Simulation", rule: Any, until: int) -> None:
        assert world.env is not None
        states = numbering(world.env.observation_space)
        assert states is not None
        self.world = world
        self.rule = rule
        self.until = until
        self.env = world.env
        self.run = world.run
        self.index = states.index
        self.masks = MaskReader(self.env)
        self.records_only = getattr(rule, "records_only", False)
        gamma = world.step_gamma if self.records_only else float(self.run["gamma"])
        self.durations = DurationReader(self.env, gamma)
        self.turn = turn_function(rule, world.course)

    def drive(self) -> None:
        """Run until step `until`, the record of episodes is full, or no option is available."""
        run, course = self.run, self.world.course
        try:
            while run["steps"] < self.until and run["phase"] != STRANDED:
                if run["phase"] != RESET:
                    self._take_steps()
                elif len(course.starts) or run["episodes"] < len(course.episodes):
                    self._reset()
                else:
                    return
        except BaseException:
            run["phase"] = RESET  # the environment may be a step ahead, so the episode is given up
            raise

    def _reset(self) -> None:
        world, course = self.world, self.world.course
        seed = None if self.run["steps"] else world.env_seed
        if not len(course.starts):
            observation, info = self.env.reset(seed=seed)
            state = self.index(observation)
            self._read_mask(state, info or {})
            begin(course, state)
            return
        state = draw_anywhere(course)
        wanted = state % len(world.env_domain.state_labels)
        observation, info = self.env.reset(seed=seed, options={"state": wanted})
        if self.index(observation) != wanted:
            raise SojournError(
                'starts="uniform" needs an environment that obeys reset(options={"state": index})'
            )
        self._read_mask(wanted, info or {})
        # A state that turns out to allow no option is not among the starts, so another is drawn.
        if course.deciding[state] or not course.deciding.any():
            begin(course, state)

    def _take_steps(self) -> None:
        """Step until the episode ends or it is time to pause."""
        rule, course, until, turn = self.rule, self.world.course, self.until, self.turn
        step, index, masks = self.env.step, self.index, self.world.masks
        first_action, gamma = self.world.env_domain.first_action, float(self.run["gamma"])
        visited = masks.visited
        announced = self.masks.source is not None or self.durations.timer is not None
        action = turn(rule, course, *NO_STEP, until)
        while action >= 0:
            if masks.closes_any and not masks.allowed[self.run["env_state"], action]:
                raise self._infeasible(self.run["option"], action, self.run["env_state"])
            observation, paid, terminated, truncated, info = step(action + first_action)
            state = index(observation)
            reward = reward_value(paid, self._where)
            terminated, truncated = bool(terminated), bool(truncated)
            if announced or (info and not _HEEDED.isdisjoint(info)):
                action = self._heed(action, state, reward, terminated, truncated, info or {})
                continue
            if not terminated:
                visited[state] = True
                if masks.closes_any:
                    self._check_going_on(action, state, duration=1)
            action = turn(
                rule, course, state, reward, terminated, truncated, 1, gamma, reward, False, until
            )

    def _heed(
        self, action: int, state: int, reward: float, terminated: bool, truncated: bool, info: Info
    ) -> int:
        """Finish a step that may come with a mask or a duration, and return the next action."""
        run, world = self.run, self.world
        if info.get("infeasible") and isinstance(self.env.unwrapped, TabularEnv):
            raise self._infeasible(run["option"], action, run["env_state"])
        elapsed = self.durations.read(info, reward)
        timed = elapsed is not None
        if elapsed is None:
            elapsed = Elapsed(1, float(run["gamma"]), reward, censored=False)
        at_horizon = run["clock"] + elapsed.duration == run["horizon"]
        censored = bool(elapsed.censored and not terminated and not at_horizon)
        outcome = Outcome(state, reward, terminated, elapsed.duration, elapsed.discount, censored)
        if not terminated and not at_horizon:
            self._read_mask(state, info)
        if timed:
            world.step_gamma = self.durations.gamma
            self._check_horizon(outcome)
        if timed and not self.records_only:
            world.cuts.record(int(run["env_state"]), action, outcome)
            if censored:
                self._learn_from_cut(action, outcome, elapsed.raw_reward)
                return -1
        return self._finish(action, outcome, truncated or censored, elapsed.raw_reward)

    def _finish(self, action: int, outcome: Outcome, truncated: bool, raw_reward: float) -> int:
        if outcome.duration > 1:
            self._check_timeout(outcome.duration)
        if self.world.masks.closes_any and not (outcome.terminated or outcome.censored):
            self._check_going_on(action, outcome.next_state, outcome.duration)
        return self.turn(
            self.rule,
            self.world.course,
            outcome.next_state,
            outcome.reward,
            outcome.terminated,
            truncated,
            outcome.duration,
            outcome.discount,
            raw_reward,
            outcome.censored,
            self.until,
        )

    def _learn_from_cut(self, action: int, cut: Outcome, raw_reward: float) -> None:
        """Teach the rule how the step would have ended, and keep the record of how it did."""
        run, world = self.run, self.world
        state = int(run["env_state"])
        whole = world.cuts.complete(state, action, cut, markov=self._is_markov(action))
        if whole is None:
            give_up_episode(world.course, cut.duration, raw_reward)
            if world.cuts.seldom_finishes(state, action):
                raise SojournError(
                    f"action {world.env_domain.action_labels[action]!r} in state "
                    f"{world.env_domain.state_labels[state]!r} is an option that keeps being cut "
                    "before it ends, and no step shows how it would end; lengthen the time limit "
                    "or max_duration, or put the time limit outside OptionsWrapper"
                )
            return
        never_taken = whole.duration - cut.duration
        run["steps"] -= never_taken
        run["clock"] -= never_taken
        try:
            self._finish(action, whole, truncated=True, raw_reward=raw_reward)
        except SojournError:
            run["steps"] += never_taken
            raise
        if run["phase"] == RESET and not len(world.course.starts):
            world.course.episodes["terminated"][run["episodes"] - 1] = False

    def _is_markov(self, action: int) -> bool:
        """Whether an action that is taken again where it was cut goes on as it would have."""
        wrappers = [layer for layer in layers(self.env) if hasattr(layer, "known_masks")]
        if not wrappers:
            return True
        if len(wrappers) > 1:  # the cut may have fallen inside an option of the inner one
            return False
        options = wrappers[0].options
        if wrappers[0].action_space is not self.env.action_space:
            return all(option.timeout is None for option in options)
        return options[action].timeout is None

    def _read_mask(self, state: int, info: Info) -> None:
        mask = self.masks.read(info)
        if mask is not None and self.world.masks.is_news(state, mask):
            self.world.restrict(self.rule, state, mask)
        self.world.masks.visited[state] = True

    def _check_going_on(self, action: int, state: int, duration: int) -> None:
        """Refuse an option that this step shows would come to a masked action in mid-run."""
        world, origin = self.world, int(self.run["env_state"])
        if self.run["clock"] + duration == self.run["horizon"]:
            return
        if getattr(self.rule, "learns_policies", False):
            if not world.masks.allowed[state].any():
                raise no_available_option(repr(world.env_domain.state_labels[state]))
            return
        for index in world.blocked_in(state):
            option = world.options[index]
            lasts = option.timeout is None or option.timeout > duration
            if lasts and world.available[origin, index] and action in option.actions_in(origin):
                masked = [a for a in option.actions_in(state) if not world.masks.allowed[state, a]]
                raise self._infeasible(index, masked[0], state)

    def _check_horizon(self, outcome: Outcome) -> None:
        horizon = self.world.horizon
        if horizon and (outcome.censored or self.run["clock"] + outcome.duration > horizon):
            raise SojournError(
                f"a step of duration {outcome.duration} at time {self.run['clock']} "
                f"{'was cut before' if outcome.censored else 'runs past'} the horizon of "
                f"{horizon}; put TimeLimit(env, {horizon}) inside OptionsWrapper, so that options "
                "are cut just at the horizon"
            )

    def _check_timeout(self, duration: int) -> None:
        options = self.world.options
        running = options[self.run["option"]]
        if running.timeout is not None and self.run["duration"] + duration > running.timeout:
            raise overrun(running.label, running.timeout, duration)
        if getattr(self.rule, "plans_in_steps", False):
            for option in options:
                if option.timeout is not None:
                    raise SojournError(
                        f"option {option.label!r} has a timeout, which a model of steps that take "
                        "time cannot count; use SMDPQLearning, or put it on the inner option"
                    )

    def _infeasible(self, option: int, action: int, state: int) -> SojournError:
        domain = self.world.env_domain
        label = self.world.option_labels[option]
        return infeasible(label, domain.action_labels[action], domain.state_labels[state])

    def _where(self) -> object:
        return self.world.env_domain.state_labels[self.run["env_state"]]
