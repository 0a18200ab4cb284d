import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cartpole import CartPole
from gyms import Spot
from support import (
    EVERYTHING,
    SHORT,
    Countdown,
    Masked,
    Tabular,
    aliased_operands,
    assert_same_arrays,
    compiled_block,
    start,
    whole_passes,
)

from multiq.cpu import private_cpu

# A prime, so that no other array shares a dimension with replay.
SLOTS = 10_007


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("flappy", {"env.copies": 64}),
        (CartPole, {"env.copies": 1, "learning.n_step": 1, "learning.steps_per_update": 1}),
        (Masked, {"env.copies": 3, "learning.target_interval_updates": 9, "learning.members": 2}),
    ],
)
def test_the_compiled_loop_never_copies_the_buffer(env, settings):
    rows = SLOTS * settings["env.copies"]
    driver, state = start(env, settings | {"replay.capacity": rows})
    assert whole_passes(compiled_block(driver, state), [rows]) == []

    addresses = [
        ring.unsafe_buffer_pointer() for ring in jax.tree.leaves(state.learner.memory.replay[:2])
    ]
    replay = driver.advance(state, 0, 3).learner.memory.replay
    assert [ring.unsafe_buffer_pointer() for ring in jax.tree.leaves(replay[:2])] == addresses


@pytest.mark.long
def test_nor_does_the_host_drivers_with_pictures():
    settings = {"env.copies": 2, "replay.capacity": 2 * SLOTS, "replay.sampling": "proportional"}
    driver, state = start(Spot, SHORT | settings | {"network.history": 2})
    state = driver.advance(state, 0, 1)
    assert whole_passes(compiled_block(driver, state), [2 * SLOTS]) == []


def test_that_check_sees_a_copy():
    undonated = jax.jit(lambda ring: ring.at[3].set(1)).lower(jnp.zeros((SLOTS, 3))).compile()
    assert whole_passes(undonated, [SLOTS])


@pytest.mark.parametrize(
    ("copies", "steps_per_update", "updates"), [(1, 4, 200), (7, 4, 200), (40, 0.5, 1_600)]
)
def test_updates_follow_from_the_steps_for_any_copies(copies, steps_per_update, updates):
    settings = {"env.copies": copies, "learning.steps_per_update": steps_per_update}
    driver, state = start(Masked, SHORT | settings | {"learning.warmup": 40})
    for round_number in range(840 // copies):
        state = driver.advance(state, round_number, 1)
    assert state.learner.updates == updates
    np.testing.assert_allclose(state.learner.optimizer.decayed[0, 1], 0.999**updates, 1e-4)


def test_where_the_blocks_end_changes_nothing():
    driver, whole = start("flappy", SHORT)
    _, pieces = start("flappy", SHORT)
    whole = driver.advance(whole, 0, 500)
    for first, rounds in [(0, 1), (1, 26), (27, 400), (427, 73)]:
        pieces = driver.advance(pieces, first, rounds)
    assert_same_arrays(pieces, whole)


def test_each_thread_count_has_its_own_device():
    if jax.default_backend() != "cpu":
        pytest.skip("threads are a setting of the CPU")
    _, state = start(Masked, SHORT | {"threads": 2})
    assert state.learner.updates.device.client is private_cpu(2).client is not private_cpu(1).client


class Metronome(Tabular):
    """Every episode takes 50 steps."""

    def __init__(self):
        super().__init__([[0, 0]], [[0, 1]], step_limit=50)


def test_updates_wait_for_the_episodes_end_and_are_then_all_made():
    settings = {"env.copies": 1, "env.step_limit": 50, "learning.steps_per_update": 0.5}
    driver, state = start(Metronome, SHORT | settings | {"learning.after": "episode"})
    updates = []
    for first, rounds in [(0, 149), (149, 1), (150, 49), (199, 2)]:
        state = driver.advance(state, first, rounds)
        updates.append(int(np.array(state.learner.updates)))
    assert updates == [0, 100, 100, 200]


def test_with_several_copies_only_the_episodes_that_ended_earn_updates():
    settings = {"learning.after": "episode", "learning.warmup": 0, "learning.steps_per_update": 1}
    driver, state = start(Countdown, SHORT | settings)
    for played in range(60):
        state = driver.advance(state, played, 1)
        running = np.array(state.episodes.length).sum()
        assert np.array(state.learner.updates) == 4 * (played + 1) - running


@pytest.mark.long
def test_a_debt_longer_than_a_block_is_paid_as_one_that_fits():
    settings = SHORT | {
        "learning.after": "episode",
        "learning.steps_per_update": 0.5,
        "replay.sampling": "ranked",
        "replay.prebatch": True,
        "exploration.stuck_steps": 200,
    }
    driver, whole = start("flappy", settings)
    small, pieces = start("flappy", settings)
    small.blocks.rounds, small.blocks.updates = 3, 7
    assert_same_arrays(small.advance(pieces, 0, 400), driver.advance(whole, 0, 400))


@pytest.mark.long
@pytest.mark.parametrize(
    "changes",
    [
        {"network.hidden": [8, 8], "learning.rule": "clipped", "learning.members": 2},
        {"network.history": 3, "network.recurrence": "gru", "replay.sampling": "proportional"},
        {"network.history": 3, "network.recurrence": "lstm", "learning.frames": "every"},
        EVERYTHING,
        {"extends": "rainbow", "network.hidden": [8, 8], "learning.munchausen": 0.9},
        {"extends": "iqn", "network.noise": 0.5, "network.history": 3, "network.recurrence": "gru"},
        {"extends": "pqn", "network.noise": 0.5},
    ],
)
def test_no_operation_is_given_an_array_and_its_alias_behind_a_barrier(changes):
    wide = {"learning.batch_size": 128, "env.copies": 32}
    assert aliased_operands(compiled_block(*start("flappy", SHORT | wide | changes))) == []
