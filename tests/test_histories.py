"""Networks that remember: they learn what needs a memory, and act on what they trained on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import CONVERGING, SHORT, Coin, Tabular, start

import multiq
from multiq.networks.features import Inputs
from multiq.replay import windows


class Cue:
    """The first of three observations says which last action pays 1. The others are blank."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, key):
        cue = jax.random.bernoulli(key)
        return (cue, 0), jnp.array([2.0 * cue - 1, 0])

    def step(self, state, action, key):
        cue, time = state
        reward = (time == 2) & (action == cue)
        return (cue, time + 1), jnp.array([0, (time + 1) / 3]), reward, time == 2, False, {}


def played(agent, observations, rewards=(None,) * 3):
    agent.reset()
    values = []
    for observation, reward in zip(observations, rewards, strict=True):
        values.append(agent.q_values(observation, reward=reward))
        assert agent.act(observation, reward=reward) == values[-1].argmax()
    return values


@pytest.mark.parametrize(
    ("settings", "last"),
    [
        ({"network.history": 2}, [0.5, 0.5]),
        ({"network.history": 3}, [0, 1]),
        (
            {"network.history": 3, "network.recurrence": "relu", "network.normalization": "batch"},
            [0, 1],
        ),
        ({"network.history": 4, "network.recurrence": "lstm"}, [0, 1]),
        ({"network.history": 3, "network.recurrence": "gru", "learning.frames": "every"}, [0, 1]),
        ({"network.history": 2, "network.differences": True}, [0, 1]),
    ],
    ids=["too short", "stacked", "relu", "lstm", "gru at every frame", "differences"],
)
@pytest.mark.long
@pytest.mark.optimised
def test_a_cue_is_remembered_as_far_as_the_history_reaches(settings, last):
    longer = {"replay.capacity": 20_000, "learning.steps_per_update": 4}
    agent = multiq.train(Cue, settings=CONVERGING | longer | settings, quiet=True)
    values = played(agent, [[1, 0], [0, 1 / 3], [0, 2 / 3]])
    np.testing.assert_allclose(values[2], last, atol=0.05)
    np.testing.assert_allclose(values[0], 0.81 * max(last), atol=0.05)


def test_training_every_frame_does_not_favour_steps_that_were_survived():
    settings = {
        "network": {"history": 4, "recurrence": "relu"},
        "learning.frames": "every",
        "learning.n_step": 2,
        "replay.capacity": 40_000,
    }
    agent = multiq.train(Coin, settings=CONVERGING | settings, quiet=True)
    at_each_frame = jax.tree.map(lambda array: jnp.asarray(array[0]), agent.policy.network)
    inputs = Inputs(jnp.ones((4, 1, 1)), unit=agent.policy.scaling.unit)
    np.testing.assert_allclose(at_each_frame(inputs, True), 1 / 0.55, atol=0.06)


def test_the_previous_action_and_reward_are_seen():
    # The observation never changes. A first action that paid 1 must be repeated, and else not.
    class Probe:
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2, start=3)

        def reset(self, key):
            return (jax.random.randint(key, (), 3, 5), False), 0

        def step(self, state, action, key):
            return (state[0], True), 0, action == state[0], state[1], False, {}

    settings = {"network.previous_step": True, "replay.capacity": 20_000}
    multiq.train(Probe, settings=CONVERGING | settings, out="run", quiet=True)
    agent = multiq.load("run")
    first = agent.act(0)
    assert agent.q_values(0, reward=1)[first - 3] == pytest.approx(1, abs=0.03)
    with pytest.raises(multiq.UsageError, match="reward=None"):
        agent.act(0)
    assert agent.act(0, reward=0.0) == 7 - first
    agent.reset()
    assert (agent.act(0), agent.act(0, reward=1)) == (first, first)


def test_acting_in_training_in_replay_and_in_a_users_hands_sees_the_same():
    network = {"history": 3, "recurrence": "gru", "differences": True, "previous_step": True}
    settings = SHORT | {
        "network": network | {"dropout": 0.5, "normalization": "batch"},
        "env.copies": 1,
        "env.step_limit": 6,
        "env.scaling": "none",
        "shaping.step_reward": 0.25,
        "exploration": {"start": 0, "end": 0},
    }
    env = Tabular([[1, 2], [2, 3], [3, 0], [-1, 1]], [[1, 2], [3, 4], [5, 6], [7, 8]], (0, 1, 2))
    driver, state = start(env, settings)
    actor, policy = driver.learner.actor, jax.tree.map(np.array, state.learner.policy)
    replay = jax.tree.map(
        lambda a: jnp.array(np.array(a)), driver.advance(state, 0, 60).learner.memory.replay
    )
    read = windows.read(replay, jnp.arange(60), 1, 4)
    from_replay = np.asarray(jax.jit(actor.q_values)(policy, read.first_history))

    agent, reward = multiq.Agent(driver.settings, actor.spaces, policy, 0, []), None
    for row, (action, shaped, _) in enumerate(np.asarray(replay.steps[:60])):
        if read.length[row]:
            observation = int(replay.observations[0][row])
            values = agent.q_values(observation, reward=reward)
            np.testing.assert_allclose(values, from_replay[row], atol=1e-5)
            assert agent.act(observation, reward=reward) == action
            reward = shaped - 0.25
        if not read.length[row] or read.terminated[row]:
            agent.reset()
