"""Changing any one setting changes what a run does. Other tests check that it does so rightly."""

import json
from functools import cache
from unittest import mock

import jax
import numpy as np
import pytest
from support import TINY

import multiq
from multiq.config.validation import dotted
from multiq.runs.checkpoints import Checkpoints
from multiq.runs.reading import StoredRun

pytestmark = pytest.mark.combinations

BASE = dotted(TINY) | {
    "env.id": "support:Walk",
    "network.normalization": "none",
    "evaluation.step_limit": 20,
}
PRIORITISED = {"replay.sampling": "proportional"}
HOSTED = {"env.id": "gyms:Drift"}
PICTURES = {"env.id": "gyms:Spot"}
LEVELS = {"curriculum.levels.edge": [2]}
REMEMBERING = {"network.history": 2}

# Each key's other value, and any settings without which it has no part to play.
CHANGES = {
    "seed": 1,
    "steps": 500,
    "threads": 2,
    "env.id": "support:endless_walk",
    "env.copies": 4,
    "env.options": {"edge": 2},
    "env.step_limit": 5,
    "env.pixels": ("grey", PICTURES),
    "env.shrink": ([1, 2], PICTURES),
    "env.actions": [0, 2],
    "env.scaling": "none",
    "env.lag": (8, HOSTED),
    "network.encoder": ("flat", PICTURES),
    "network.encoder_options": ({"width": 2}, {"network.encoder": "support:dense_encoder"}),
    "network.patch_sizes": ([5, 3], PICTURES),
    "network.patch_widths": ([2, 2], PICTURES),
    "network.channels": ("first", PICTURES),
    "network.hidden": [5],
    "network.history": 2,
    "network.recurrence": ("elu", REMEMBERING),
    "network.head": "qr",
    "network.atoms": (5, {"network.head": "iqn"}),
    "network.support": ([-3, 3], {"network.head": "c51"}),
    "network.noise": 0.5,
    "network.dueling": False,
    "network.normalization": "batch",
    "network.dropout": 0.3,
    "network.differences": True,
    "network.previous_step": True,
    "learning.rule": "sarsa",
    "learning.rule_options": ({"factor": 0.5}, {"learning.rule": "support:scaled_max"}),
    "learning.members": 2,
    "learning.gamma": 0.5,
    "learning.n_step": 3,
    "learning.rollout": (5, {"learning.n_step": 1}),
    "learning.trace": (0.1, {"learning.n_step": 1, "learning.rollout": 5}),
    "learning.munchausen": 0.5,
    "learning.temperature": (1, {"learning.munchausen": 0.5}),
    "learning.quantile_threshold": (0, {"network.head": "qr"}),
    "learning.boost": True,
    "learning.label_smoothing": 0.2,
    "learning.loss": "huber",
    "learning.loss_options": ({"threshold": 0.2}, {"learning.loss": "huber"}),
    "learning.frames": ("every", REMEMBERING | {"network.recurrence": "elu"}),
    "learning.batch_size": 5,
    "learning.steps_per_update": 2,
    "learning.after": "episode",
    "learning.warmup": 30,
    "learning.optimizer": "rmsprop",
    "learning.learning_rate": 0.01,
    "learning.final_rate_share": 1,
    "learning.decay_steps": 100,
    "learning.gradient_clip": 0.1,
    "learning.l1": 0.1,
    "learning.l2": 0.1,
    "learning.target_blend": 0.5,
    "learning.target_interval_updates": 9,
    "shaping.clip": 0.6,
    "shaping.life_ends": (True, HOSTED),
    "shaping.reward_ends": True,
    "shaping.cut_steps": 2,
    "shaping.bonus": 0.5,
    "shaping.step_reward": 0.1,
    "shaping.terminal_reward": -1,
    "curriculum.levels": {"edge": [2]},
    "curriculum.interval": (50, LEVELS),
    "curriculum.pass_score": (99, LEVELS),
    "exploration.epsilon_greedy": False,
    "exploration.bootstrapped": (True, {"learning.members": 2}),
    "exploration.start": 0.2,
    "exploration.end": 0.5,
    "exploration.decay": "exponential",
    "exploration.decay_steps": 300,
    "exploration.stuck_steps": 30,
    "replay.capacity": 50,
    "replay.sampling": "proportional",
    "replay.alpha": (1, PRIORITISED),
    "replay.importance_weights": (False, PRIORITISED),
    "replay.beta": (0.9, PRIORITISED),
    "replay.beta_steps": (50, PRIORITISED),
    "replay.prebatch": (True, PRIORITISED),
    "evaluation.interval": 200,
    "evaluation.episodes": 9,
    "evaluation.final_episodes": 3,
    "evaluation.epsilon": 0.9,
    "evaluation.step_limit": (7, {"env.id": "support:endless_walk"}),
    "evaluation.options": {"edge": 2},
    "evaluation.info": {"bonus": "sum"},
    "output.log_interval": 50,
    "output.snapshots": 0,
    "output.checkpoint_seconds": 0,
}


@cache
def outcome(as_json):
    """What was learned, evaluated and saved. The recorded settings are no part of it."""
    saved, places = [], set()

    def commit(writer, step, policy, score, rows, resume_from):
        saved.append(step)
        places.add(id(resume_from[1].steps.device.client))
        return original(writer, step, policy, score, rows, resume_from)

    original, settings = Checkpoints.commit, json.loads(as_json)
    with mock.patch.object(Checkpoints, "commit", commit):
        agent = multiq.train(
            settings["env.id"], settings=settings, out="run", overwrite=True, quiet=True
        )
    learned = [
        array.tolist()
        for array in jax.tree.leaves(multiq.load("run", "last", trust=True).policy.network)
    ]
    evaluated = np.nan_to_num(agent.metrics["evaluation_score"]).tolist(), agent.result.as_json()
    return learned, evaluated, saved, len(StoredRun("run").manifest.snapshots), places


def test_the_table_has_every_setting():
    # Workers must change nothing, which the host driver's tests check. The rest have their own.
    elsewhere = {"env.workers", "output.tensorboard", "start.agent", "start.log", "start.updates"}
    assert CHANGES.keys() | elsewhere == multiq.settings().keys()


def test_without_a_change_the_outcome_is_the_same():
    assert outcome.__wrapped__(json.dumps(BASE)) == outcome(json.dumps(BASE))


@pytest.mark.parametrize("key", CHANGES)
def test_it_is_not_ignored(key):
    if key == "threads" and jax.default_backend() != "cpu":
        pytest.skip("threads are a setting of the CPU")
    value, needs = CHANGES[key] if isinstance(CHANGES[key], tuple) else (CHANGES[key], {})
    before, after = (outcome(json.dumps(BASE | needs | change)) for change in ({}, {key: value}))
    only_watches = key.startswith(("evaluation", "output"))
    assert before != after
    assert key == "threads" or (before[0] == after[0]) == only_watches
