"""Atari games: their preprocessing, scores and seeds, and the presets."""

from contextlib import closing

import gymnasium
import jax
import numpy as np
import pytest
from support import assert_same_arrays, start

import multiq
from multiq import UsageError
from multiq.agent import schedule
from multiq.config.schema import ShapingSettings
from multiq.config.sources import resolve
from multiq.envs.host.episodes import OVER, RETURN, REWARD, TERMINATED, HostEpisodes
from multiq.envs.making import make_environment
from multiq.envs.screens import as_frame
from multiq.training.driver import tree_bytes

pytest.importorskip("ale_py")
pytestmark = pytest.mark.long

BRIEF = {
    "steps": 200,
    "env.copies": 2,
    "env.lag": 8,
    "network.hidden": [8],
    "learning.batch_size": 4,
    "learning.warmup": 100,
    "replay.capacity": 300,
    "evaluation": {"episodes": 1, "final_episodes": 2},
}


def game(source, **options):
    return make_environment(resolve(source, {"env.options": options}), trust=True)


@pytest.mark.parametrize(
    ("source", "sticky"),
    [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0), ("ale_py:Pong-v0", 0.25), ("Pong-v4", 0)],
)
def test_sticky_actions_are_as_the_id_implies(source, sticky):
    made = game(source)
    assert (made.options["repeat_action_probability"], made.options["frameskip"]) == (sticky, 4)
    assert (made.spaces.action_count, made.step_limit) == (6, 27_000)


def test_a_games_id_alone_gets_the_atari_preset():
    assert resolve("ALE/Qbert-v5", {}) == resolve("atari", {"env.id": "ALE/Qbert-v5"})


def test_frames_scores_and_lives_are_those_of_the_emulator_itself():
    made = game("SpaceInvadersNoFrameskip-v4", noop_max=0, use_fire_reset=False)
    episodes = HostEpisodes(
        made.open(1, in_step=True), made.spaces, None, ShapingSettings(life_ends=True)
    )
    episodes.begin({0: 0})
    console = gymnasium.make("SpaceInvadersNoFrameskip-v4").unwrapped.ale
    console.reset_game()
    buttons, rng, outcomes = console.getMinimalActionSet(), np.random.default_rng(0), []
    while not console.game_over():
        action, reward, screens = int(rng.integers(6)), 0, []
        for _ in range(4):
            reward += console.act(buttons[action])
            screens.append(console.getScreenGrayscale())
        outcomes += episodes.step({0: action})
        assert (outcomes[-1][REWARD], outcomes[-1][OVER]) == (reward, console.game_over())
        if not console.game_over():
            expected = as_frame(np.maximum(*screens[2:]), (84, 84))
            np.testing.assert_allclose(episodes.observations[0][0], expected, atol=1)
    assert max(outcome[REWARD] for outcome in outcomes) > 1
    assert outcomes[-1][RETURN] == sum(outcome[REWARD] for outcome in outcomes)
    assert sum(outcome[TERMINATED] for outcome in outcomes) == 3
    colour, grey = console.getScreenRGB(), console.getScreenGrayscale()
    np.testing.assert_allclose(as_frame(colour, (42, 50)), as_frame(grey, (42, 50)), atol=1)
    np.testing.assert_allclose(
        as_frame(colour, (4, 5, 3))[..., 1], as_frame(colour[..., 1], (4, 5)), atol=1
    )


def test_results_do_not_depend_on_the_threads():
    def learner(threads):
        driver, state = start("ALE/Pong-v5", BRIEF | {"env.step_limit": 45, "env.workers": threads})
        with closing(driver):
            return driver.advance(state, 0, 100).learner

    one = learner(1)
    assert_same_arrays(learner(2), one)
    frames = np.asarray(one.memory.replay.observations[0]).reshape(2, -1)
    assert (frames[0] != frames[1]).any()


def test_a_run_scores_whole_games_and_its_agent_takes_the_consoles_screen():
    settings = BRIEF | {"evaluation.epsilon": 1, "steps": 600, "exploration.end": 1}
    agent = multiq.train("ALE/Breakout-v5", settings=settings, out="run", quiet=True)
    # Five lives last about 125 steps at the least, and one about 25.
    assert min(agent.result.lengths.min(), np.nanmin(agent.metrics["episode_length"])) > 100
    assert multiq.evaluate("run", episodes=3).lengths[:2].tolist() == agent.result.lengths.tolist()
    screen, _ = gymnasium.make("ALE/Breakout-v5").reset(seed=0)
    frame = as_frame(screen, (84, 84)).astype(np.uint8)
    np.testing.assert_array_equal(multiq.load("run").q_values(screen), agent.q_values(frame))


def test_a_transition_takes_at_most_7200_bytes():
    settings = {"replay.capacity": 16_000}
    driver, state = start("atari", settings)
    assert 84 * 84 < tree_bytes(state.learner.memory) / 16_000 <= 7_200
    driver.close()


def test_the_reports_preset_has_its_network_and_schedule():
    driver, state = start("atari-report", {"replay.capacity": 100})
    weights = sum(array.size for array in jax.tree.leaves(state.learner.policy.network))
    assert weights == 8_224 + 32_832 + 36_928 + 1_606_144 + 3_078
    steps = np.array([0, 1_000, 200_000, 300_000])
    expected = np.maximum(0.999985**steps, 0.02)
    np.testing.assert_allclose(schedule.epsilon(driver.settings, steps), expected, 1e-4)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("ALE/Pongg-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("ALE/Pong-v5", {"episodic_life": True}, "not an option of Atari games"),
        ("ALE/Pong-v5", {"img_height": 0}, "from 1 to 1,000"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(UsageError, match=message):
        game(source, **options)
