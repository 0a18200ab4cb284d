"""Seeds that are batched with `vmap` learn as single runs do."""

import jax
import numpy as np
import pytest
from studying import WALK, write_study
from support import CONVERGING, EVERYTHING, SHORT, Tabular, whole_passes

import multiq
from multiq.config.sources import resolve
from multiq.runs.files import named
from multiq.training.equipment import Equipment, Handed
from multiq.training.loop import train_runs
from multiq.training.run import Run
from multiq.training.seed_batch import DRAWS, can_batch

pytestmark = pytest.mark.long

ONE_SCHEDULE = EVERYTHING | {"learning.after": "step", "exploration.stuck_steps": 0}
# The gradient of a bias before batch normalisation is all rounding, which the optimiser scales up.
ONE_SCHEDULE["network"] = EVERYTHING["network"] | {"normalization": "layer"}


NEWER = {"learning.rollout": 5, "learning.n_step": 1, "learning.members": 2}
NEWER |= {"exploration.bootstrapped": True, "network.noise": 0.5}


def fresh_runs(settings, seeds):
    equipment = Equipment(settings, Handed(), trust=True)
    return [Run(settings.model_copy(update={"seed": seed}), equipment) for seed in seeds]


@pytest.mark.parametrize("changes", [{"curriculum.levels.edge": [2]}, ONE_SCHEDULE, NEWER])
def test_each_seed_ends_where_it_does_alone(changes):
    # Short and gentle, so that sums in another order can't grow into other choices.
    gentle = {"steps": 120, "learning.learning_rate": 1e-3, "evaluation.interval": 40}
    settings = resolve("support:Walk", WALK | gentle | changes)
    assert can_batch(settings)
    batch, alone = fresh_runs(settings, range(3)), fresh_runs(settings, range(3))
    # One is ahead, as after a kill between two checkpoints.
    train_runs(batch[:1], ["an interrupt"])
    train_runs(batch, [])
    for together, single in zip(batch, alone, strict=True):
        train_runs([single], [])
        for name, array in named(single.state).items():
            np.testing.assert_allclose(named(together.state)[name], array, 2e-3, 1e-4, err_msg=name)
        columns = (
            np.array([[*row._replace(seconds=0).cells().values()] for row in r.rows])
            for r in (together, single)
        )
        np.testing.assert_allclose(*columns, 2e-3, 1e-4)
    first, second = (jax.tree.leaves(run.best_policy.network)[0] for run in batch[:2])
    assert not np.allclose(first, second)


def test_a_seed_that_diverges_stops_alone():
    runs = fresh_runs(resolve("support:Walk", WALK), range(2))
    learner = runs[0].state.learner
    spoilt = learner._replace(policy=jax.tree.map(lambda array: array * np.nan, learner.policy))
    runs[0].state = runs[0].state._replace(learner=spoilt)
    train_runs(runs, [])
    assert [(run.step == 400, bool(run.divergence)) for run in runs] == [
        (False, True),
        (True, False),
    ]


def test_the_loops_do_not_select_all_of_replay():
    run = fresh_runs(resolve("flappy", SHORT | {"replay.capacity": 7_004}), [0])[0]
    batch, block = run.driver.batch, run.driver.block(0, 1, 0)
    draws = jax.tree.map(lambda a: np.stack([a] * 3), {n: getattr(block, n) for n in DRAWS})
    program = batch._play.lower(batch._stacked([run.state] * 3), block, draws).compile()
    assert whole_passes(program, [7_004]) == []


@pytest.mark.optimised
def test_a_batched_study_finds_the_known_values():
    settings = CONVERGING | {"study.local.batch": 3}
    study = multiq.study(
        lambda: Tabular([[0, 1], [0, -1]], [[0, 0], [0, 1]]), seeds=3, settings=settings
    )
    for seed in range(3):
        agent = multiq.load(study.run("base", seed))
        values = [agent.q_values(state) for state in range(2)]
        np.testing.assert_allclose(values, [[0.81, 0.9], [0.81, 1]], atol=0.02)
    # Had they been trained one by one, the first would have paid for compiling.
    assert np.ptp(study.results["minutes"]) < 0.1 * study.results["minutes"].mean()


def test_seeds_with_schedules_of_their_own_are_trained_one_by_one():
    base = WALK | {"learning.after": "episode"}
    study = multiq.study(write_study({"seeds": 2, "local": {"batch": 2}}, base))
    alone = multiq.train("support:Walk", settings=base, seed=1)
    np.testing.assert_array_equal(
        multiq.load(study.run("base", 1)).metrics["loss"], alone.metrics["loss"]
    )
