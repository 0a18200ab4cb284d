"""Small Gymnasium environments whose values can be worked out. Workers import this, without JAX."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces


class Table(gymnasium.Env):
    """Each state and action's next state and reward. A next state of -1 terminates."""

    def __init__(self, following, rewards, limit=None):
        self.following, self.rewards, self.limit = following, rewards, limit
        self.observation_space = spaces.Discrete(len(following))
        self.action_space = spaces.Discrete(len(following[0]))

    def reset(self, *, seed=None, options=None):
        self.state = self.steps = 0
        return 0, {}

    def step(self, action):
        following, reward = self.following[self.state][action], self.rewards[self.state][action]
        self.state, self.steps = max(following, 0), self.steps + 1
        return self.state, reward, following < 0, self.steps == self.limit, {}


class Drift(gymnasium.Env):
    """A little of everything: chance, a mask in `info`, losses, wins, cuts, lives and a score."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, size=1.0, pay=1.0):
        self.size, self.pay = size, pay
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        # One array, rewritten at each step, as some environments have it.
        self.seen = np.zeros(2)

    def observe(self):
        self.seen[:] = self.size * self.place, self.size * (100 + self.steps)
        mask = np.array([1, self.place != 1, 1], np.int8)
        told = {"won": self.place > 0, "score": self.steps / 2, "lives": 9 - self.steps // 4}
        return self.seen, {"action_mask": mask, "bonus": self.steps, **told}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self.observe()

    def step(self, action):
        assert action in (-1, 1) or (action == 0 and self.place != 1)
        self.place += action + int(self.np_random.integers(-1, 2))
        self.steps += 1
        seen, info = self.observe()
        return seen, self.pay * self.place, abs(self.place) >= 3, self.steps == 12, info


class Timer(gymnasium.Env):
    """Pays 2 a step for a random number of steps, and loses a life at every third."""

    observation_space, action_space = spaces.Discrete(21), spaces.Discrete(1)

    def __init__(self, shortest=1, longest=20):
        self.shortest, self.longest = shortest, longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, self.np_random.integers(self.shortest, self.longest + 1)
        return 0, {"lives": 9}

    def step(self, action):
        self.steps += 1
        return self.steps, 2, self.steps == self.length, False, {"lives": 9 - self.steps // 3}


class Prize(gymnasium.Env):
    """One state. Action 0 pays 1, action 1 nothing, and action 2 is illegal and pays 100."""

    action_space, MASK = spaces.Discrete(3), np.array([True, True, False])

    def __init__(self, source):
        self.observation_space, self.seen, self.info = spaces.Discrete(1), 0, {}
        if source == "observation":
            parts = {"action_mask": spaces.MultiBinary(3), "state": spaces.Discrete(1)}
            self.observation_space = spaces.Dict(parts)
            self.seen = {"action_mask": self.MASK, "state": 0}
        elif source == "info":
            self.info = {"action_mask": self.MASK}
        else:
            self.action_masks = self.MASK.tolist

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        return self.seen, [1, 0, 100][action], False, False, self.info


class Dials(gymnasium.Env):
    """One step, which pays ten times the first dial plus the second. The second can't be 7."""

    action_space = spaces.MultiDiscrete([2, 3], start=[0, 5])
    observation_space = spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)])
    SEEN = (np.array([1, 0]), np.array([0, 1], np.int8))

    def action_masks(self):
        return [1, 1, 1, 1, 0]

    def reset(self, *, seed=None, options=None):
        return self.SEEN, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.SEEN, 10 * action[0] + action[1], True, False, {}


class Spot(gymnasium.Env):
    """One step. A bright square is on the left or the right, and naming the side pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, layout="HWC", side=37):
        self.layout, self.side = layout, side
        self.observation_space = spaces.Box(0, 255, self.draw(0, 0).shape, np.uint8)

    def draw(self, right, row):
        picture = np.full((self.side, self.side + 3, 3), 90, np.uint8)
        picture[row : row + 4, 20 * right + 5 : 20 * right + 9, 1] = 255
        views = {"HWC": picture, "CHW": picture.transpose(2, 0, 1), "HW": picture[..., 1]}
        return views[self.layout]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = self.np_random.integers(2)
        return self.draw(self.right, self.np_random.integers(8)), {}

    def step(self, action):
        return self.draw(0, 0), float(action == self.right), True, False, {}


class Faulty(Drift):
    """Goes wrong in the given way at a copy's 150th step."""

    def __init__(self, fault):
        super().__init__()
        self.fault, self.total = fault, 0

    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        self.total += 1
        if self.total < 150:
            return seen, reward, terminated, truncated, info
        if self.fault == "crash":
            os._exit(7)
        if self.fault == "raise":
            raise KeyError("the stock")
        return {
            "shape": (seen[:1], 0, False, False, info),
            "ragged": ([0, [1, 2]], 0, False, False, info),
            "text": (["a", "b"], 0, False, False, info),
            "nan": ([0, np.nan], 0, False, False, info),
            "reward": (seen, np.nan, False, False, info),
            "rewards": (seen, np.ones(2), False, False, info),
            "four": (seen, 0, False, info),
            "no mask": (seen, 0, False, False, {}),
            "mask": (seen, 0, False, False, {"action_mask": [1, 1]}),
            "stuck": (seen, 0, False, False, {"action_mask": [0, 0, 0]}),
        }[self.fault]


class Stairs(gymnasium.Env):
    """Shows its `pay` and the steps taken, pays that for four steps, and has a bonus of 1."""

    action_space = spaces.Discrete(1)

    def __init__(self, pay=9, top=99):
        self.pay, self.observation_space = pay, spaces.Box(0, top, (2,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.float32([self.pay, 0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.pay, self.steps]), self.pay, self.steps == 4, False, {"bonus": 1}
