"""Every pair of choices trains, or is refused with the reason. A few runs cover all the pairs."""

import itertools
import random

import jax
import numpy as np
import pytest
from support import TINY, Walk, compiled_block, start, whole_passes

from multiq import UsageError
from multiq.config.validation import dotted, validate

# A prime, so that no other array has replay's size.
SLOTS = 2_003
# The first of each is the plainest. Recurrences that differ only in a function have one entry.
CHOICES = {
    "learning.rule": [
        "max",
        "double",
        "clipped",
        "multi",
        "multi_min",
        "multi_double",
        "sarsa",
        "soft",
        "support:scaled_max",
    ],
    "network.recurrence": ["none", "prelu", "gru", "lstm"],
    "replay.sampling": ["uniform", "without_replacement", "proportional", "ranked"],
    "network.head": ["scalar", "c51", "qr", "iqn"],
    "learning.rollout": [0, 5],
    "learning.members": [2, 1, 5],
    "learning.target_blend": [0, 0.1, 1],
    "network.history": [2, 1, 9],
    "network.normalization": ["none", "layer", "batch"],
    "network.hidden": [(4,), (), (5, 4)],
    "env.copies": [1, 3],
    "env.scaling": ["running", "bounds", "none"],
    "network.dueling": [False, True],
    "network.noise": [0, 0.5],
    "learning.munchausen": [0, 0.9],
    "exploration.bootstrapped": [False, True],
    "exploration.epsilon_greedy": [True, False],
    "network.dropout": [0, 0.2],
    "network.differences": [False, True],
    "network.previous_step": [False, True],
    "learning.n_step": [1, 3],
    "learning.boost": [False, True],
    "learning.label_smoothing": [0, 0.1],
    "learning.loss": ["squared", "huber"],
    "learning.frames": ["last", "every"],
    "learning.batch_size": [4, 1],
    "learning.steps_per_update": [2, 0.5],
    "learning.after": ["step", "episode"],
    "learning.warmup": [20, 0],
    "learning.optimizer": ["adam", "rmsprop"],
    "learning.gradient_clip": [0, 1],
    "learning.l1": [0, 0.01],
    "learning.l2": [0, 0.01],
    "learning.target_interval_updates": [1, 5],
    "env.actions": [(), (0, 2)],
    "shaping.reward_ends": [False, True],
    "shaping.cut_steps": [0, 4],
    "shaping.bonus": [0, 0.1],
    "shaping.step_reward": [0, 0.1],
    "shaping.terminal_reward": [0, -2],
    "exploration.decay": ["linear", "exponential"],
    "exploration.end": [0.1, 0],
    "exploration.stuck_steps": [0, 40],
    "replay.importance_weights": [False, True],
    "replay.prebatch": [False, True],
}
REFUSED = {
    *((("learning.rule", rule), ("learning.members", 1)) for rule in CHOICES["learning.rule"][2:6]),
    *(
        (("network.recurrence", kind), other)
        for kind in CHOICES["network.recurrence"][1:]
        for other in [("network.history", 1), ("network.hidden", ())]
    ),
    (("network.recurrence", "none"), ("learning.frames", "every")),
    (("network.history", 1), ("learning.frames", "every")),
    (("network.hidden", ()), ("learning.frames", "every")),
    (("network.hidden", ()), ("network.dropout", 0.2)),
    (("network.normalization", "batch"), ("network.hidden", ())),
    (("network.normalization", "batch"), ("learning.batch_size", 1)),
    (("exploration.decay", "exponential"), ("exploration.end", 0)),
    (("learning.members", 1), ("exploration.bootstrapped", True)),
    *((("network.head", head), ("learning.rollout", 5)) for head in ("c51", "qr", "iqn")),
    *((("replay.sampling", kind), ("learning.rollout", 5)) for kind in ("proportional", "ranked")),
    (("learning.rollout", 5), ("learning.n_step", 3)),
    (("learning.rollout", 5), ("learning.frames", "every")),
    (("learning.rollout", 5), ("learning.after", "episode")),
}
PAIRS = [
    pair
    for keys in itertools.combinations(CHOICES, 2)
    for pair in itertools.product(*([(key, value) for value in CHOICES[key]] for key in keys))
]


def covering_rows():
    """Greedily: each row starts from a pair still wanted, and takes the values that add most."""
    rng, rows = random.Random(0), []
    wanted = {frozenset(pair): None for pair in PAIRS if pair not in REFUSED}
    refused = set(map(frozenset, REFUSED))

    def gain(row, choice):
        pairs = [frozenset((choice, other)) for other in row.items()]
        return -1 if refused.intersection(pairs) else sum(pair in wanted for pair in pairs)

    while wanted:
        row = dict(next(iter(wanted)))
        for key in [key for key in CHOICES if key not in row]:
            values = rng.sample(CHOICES[key], len(CHOICES[key]))
            row[key] = max(values, key=lambda value: gain(row, (key, value)))
        rows.append({key: row[key] for key in CHOICES})
        for pair in itertools.combinations(row.items(), 2):
            wanted.pop(frozenset(pair), None)
    return rows


ROWS = covering_rows()


def test_the_rows_cover_every_pair_that_is_not_refused():
    covered = {pair for row in ROWS for pair in itertools.combinations(row.items(), 2)}
    assert covered == set(PAIRS) - REFUSED


@pytest.mark.parametrize("pair", sorted(REFUSED, key=str), ids=str)
def test_a_refusal_names_a_setting_to_change(pair):
    plainest = {key: values[0] for key, values in CHOICES.items()} | {"env.id": "x"}
    with pytest.raises(UsageError, match=f"{pair[0][0]}|{pair[1][0]}"):
        validate(plainest | dict(pair))


@pytest.mark.combinations
@pytest.mark.parametrize("row", ROWS, ids=map(str, range(len(ROWS))))
def test_it_trains_without_copying_replay(row):
    driver, state = start(Walk, dotted(TINY) | row | {"replay.capacity": SLOTS * row["env.copies"]})
    before = jax.tree.map(np.array, state.learner.policy.network)
    driver.play_block = compiled_block(driver, state)
    sizes = {len(a) for a in jax.tree.leaves(state.learner.memory) if a.ndim and len(a) >= SLOTS}
    assert row["learning.rollout"] or whole_passes(driver.play_block, sizes) == []

    state = driver.advance(state, 0, 100)
    after = jax.tree.map(np.array, state.learner.policy.network)
    assert all(np.isfinite(array).all() for array in jax.tree.leaves((after, state.tally)))
    assert np.asarray(state.tally.losses)[1].sum() > 0
    assert (after.head.layer.bias != before.head.layer.bias).any(axis=1).all()
