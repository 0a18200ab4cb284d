import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cartpole import CartPole
from support import SHORT, Masked, assert_same_arrays, start

from multiq.agent.compiling import device

# A prime, so that no other array shares a dimension with replay.
SLOTS = 10_007


def whole_passes(program, rows):
    """The operations that produce a buffer-sized array other than by writing into it."""
    produced = re.findall(rf"= \w+\[(?:\d+,)*{rows}[,\]]\S* ([\w-]+)\((.*)", program.as_text())
    assert produced
    return [
        operation
        for operation, details in produced
        if operation not in ("parameter", "get-tuple-element", "bitcast")
        and not re.search("scatter|dynamic.update.slice", operation + details)
    ]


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
    assert whole_passes(driver.play_block.lower(state, driver.block(0, 1)).compile(), rows) == []

    addresses = [ring.unsafe_buffer_pointer() for ring in jax.tree.leaves(state.learner.replay[:2])]
    replay = driver.advance(state, 0, 3).learner.replay
    assert [ring.unsafe_buffer_pointer() for ring in jax.tree.leaves(replay[:2])] == addresses


def test_that_check_sees_a_copy():
    undonated = jax.jit(lambda ring: ring.at[3].set(1)).lower(jnp.zeros((SLOTS, 3))).compile()
    assert whole_passes(undonated, SLOTS)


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
    assert state.learner.updates.device.client is device(2).client is not device(1).client
