"""Prints µs for a step of `survey-maze` and for its update alone, in turns, as JSON."""

import json
import sys
import time

import jax
import numpy as np

import multiq
from multiq.agent import schedule
from multiq.agent.compiling import compile_for
from multiq.training.run import Run

STRETCH, STRETCHES, ALONE = 1_000, 5, 200

log, alone, last = Run._log, None, None
timings = {"the update alone": [], "a step of training": []}


def updater(run: Run) -> object:
    """Makes updates on one batch, with a copy of the learner that has no replay."""
    learner, state = run.driver.learner, run.state.learner
    plan = schedule.Plan(*(column[0] for column in schedule.plan(run.settings, run.rounds, 1)))
    shape = run.settings.learning.batch_size, learner.experience.words
    bits = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32)
    batch = compile_for(run.settings, learner.experience.sample)(state.memory, plan.beta, bits)[1]
    update = compile_for(run.settings, learner.update, donate_argnums=0)
    state = run.driver.placed(state._replace(memory=None))

    def make(updates: int) -> None:
        nonlocal state
        for _ in range(updates):
            state = update(state, batch, plan, bits[0, :2])[0]
        jax.block_until_ready(state)

    make(1)
    return make


def log_and_time(run: Run, *arguments: object) -> None:
    global alone, last
    log(run, *arguments)
    updates = run.rows[-1].updates
    # An episode's updates wait for its end, so a stretch lasts until it has made enough of them.
    if not updates or (last and updates - last[1] < STRETCH):
        return
    if last:
        timings["a step of training"].append(
            1e6 * (time.perf_counter() - last[0]) / (updates - last[1])
        )
        began = time.perf_counter()
        alone(ALONE)
        timings["the update alone"].append(1e6 * (time.perf_counter() - began) / ALONE)
    if len(timings["the update alone"]) == STRETCHES:
        print(json.dumps(timings))
        sys.exit()
    alone = alone or updater(run)
    last = time.perf_counter(), updates


Run._log = log_and_time
multiq.train("survey-maze", settings={"output.log_interval": STRETCH // 4}, quiet=True)
