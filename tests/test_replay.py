from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare
from support import assert_same_arrays

from multiq.replay import returns, storage, windows
from multiq.replay.uniform import Uniform
from multiq.runs import segments

pytestmark = pytest.mark.optimised

COPIES, SLOTS = 3, 8
add, read = jax.jit(storage.add), jax.jit(windows.read, static_argnums=(2, 3))
read_sequences = jax.jit(windows.read_sequences, static_argnums=(2, 3, 4))
ROWS = jnp.arange(COPIES * SLOTS)

FATES = st.sampled_from(["on", "on", "on", "on", "paused", "terminated", "cut"])
GOING_ON, ENDINGS = ("on", "paused"), ("paused", "terminated")
HISTORIES = st.lists(st.tuples(*[FATES] * COPIES), min_size=1, max_size=60)


GAMMA = 0.9


@jax.jit
def write_returns(ends, replay, steps):
    """An observation is worth its own number."""
    worth = 1.0 * steps.observation
    return returns.write(ends, replay, steps.terminated, steps.cut, GAMMA, lambda copy: worth[copy])


class Twin:
    """Plays into replay and into plain lists. Every observation is a different number."""

    def __init__(self, slots=SLOTS):
        self.slots = slots
        self.current = list(range(1, COPIES + 1))
        self.issued = COPIES
        self.transitions = [[] for _ in range(COPIES)]
        self.replay = storage.create(jnp.array(self.current), COPIES * slots)
        self.returns = returns.create(self.replay)

    def fresh(self):
        self.issued += 1
        return self.issued

    def step(self, fates):
        for copy, fate in enumerate(fates):
            before, after = self.current[copy], self.fresh()
            self.current[copy] = after if fate in GOING_ON else self.fresh()
            step = {"from": before, "action": before % 5, "reward": before / 2, "to": after}
            self.transitions[copy].append(step | {"fate": fate})

        def column(name):
            return jnp.array([steps[-1][name] for steps in self.transitions])

        steps = storage.Steps(
            action=column("action"),
            reward=column("reward"),
            terminated=np.isin(fates, ENDINGS),
            ended=~np.isin(fates, GOING_ON),
            observation=column("to"),
            acts_on=jnp.array(self.current),
        )
        self.replay = add(self.replay, steps)
        self.returns = write_returns(self.returns, self.replay, steps)

    def remembered(self, copy):
        """The newest transitions that fit: one slot each, two if cut, and one for the present."""
        kept, room = [], self.slots - 1
        for step in reversed(self.transitions[copy]):
            room -= 2 if step["fate"] == "cut" else 1
            if room < 0:
                break
            kept.insert(0, step)
        return kept

    def episodes(self):
        """The remembered steps of each episode, and whether replay can tell that it began there."""
        for copy in range(COPIES):
            steps = self.remembered(copy)
            used = sum(2 if step["fate"] == "cut" else 1 for step in steps)
            whole = len(steps) == len(self.transitions[copy]) or used < self.slots - 1
            episode = []
            for step in steps:
                episode.append(step)
                if step["fate"] not in GOING_ON or step is steps[-1]:
                    yield episode, whole
                    episode, whole = [], True

    def windows(self, n, frames=1):
        for episode, whole in self.episodes():
            for index in range(0 if whole else frames - 1, len(episode)):
                action, rewards, length, last, following = steps_from(episode, index, n)
                first = seen(episode, index, frames)
                yield (
                    first,
                    action,
                    rewards,
                    length,
                    last and seen(episode, last, frames),
                    following,
                )


def seen(episode, index, frames):
    observations = [step["from"] for step in episode] + [episode[-1]["to"]]
    return [
        observations[min(max(at, 0), len(episode))] for at in range(index - frames + 1, index + 1)
    ]


def steps_from(episode, index, n):
    window = episode[index : index + n]
    window = window[: next((i for i, s in enumerate(window, 1) if s["fate"] in ENDINGS), n)]
    rewards, end = (
        [step["reward"] for step in window] + [0] * (n - len(window)),
        index + len(window),
    )
    if window[-1]["fate"] in ENDINGS:
        return window[0]["action"], rewards, len(window), None, None
    following = episode[end]["action"] if end < len(episode) else windows.NO_ACTION
    return window[0]["action"], rewards, len(window), end, following


def played(history, slots=SLOTS):
    twin = Twin(slots)
    for fates in history:
        twin.step(fates)
    return twin


@given(HISTORIES, st.sampled_from([(1, 1), (2, 1), (5, 1), (1, 2), (2, 4), (1, 5)]))
def test_windows_equal_a_list_based_twin(history, sizes):
    twin = played(history)
    batch = jax.tree.map(np.asarray, read(twin.replay, ROWS, *sizes))
    actual = [
        (
            batch.first_history[:, i].tolist(),
            batch.first_action[i],
            batch.rewards[i].tolist(),
            batch.length[i],
            None if batch.terminated[i] else batch.last_history[:, i].tolist(),
            None if batch.terminated[i] else batch.last_action[i],
        )
        for i in np.flatnonzero(batch.length)
    ]
    assert sorted(actual) == sorted(twin.windows(*sizes))


@given(HISTORIES, st.sampled_from([(1, 3, 3), (2, 3, 3), (3, 3, 2), (2, 4, 3)]), st.integers(0, 5))
def test_sequences_equal_a_list_based_twin(history, sizes, word):
    twin, (n, frames, trained) = played(history), sizes
    expected = []
    for episode, whole in twin.episodes():
        for drawn in range(0 if whole else 1, len(episode)):
            first = drawn or -(word % trained)
            for index in range(max(first, 0), min(first + trained, len(episode))):
                action, rewards, length, last, following = steps_from(episode, index, n)
                context = seen(episode, index, index - first + 1 + frames - trained)
                reached = last and seen(episode, last, 1 + frames - trained)
                expected.append((context, action, rewards, length, reached, following))

    words = jnp.full(len(ROWS), word, jnp.uint32)
    batch = jax.tree.map(np.asarray, read_sequences(twin.replay, ROWS, *sizes, words))
    actual, extra = [], frames - trained
    for item in np.flatnonzero(batch.length):
        (frame, row), (last_frame, last_row) = (
            divmod(i, len(ROWS)) for i in (item, batch.last_item[item])
        )
        reached = batch.last_history[last_frame : last_frame + 1 + extra, last_row].tolist()
        ending = (None, None) if batch.terminated[item] else (reached, batch.last_action[item])
        steps = batch.first_action[item], batch.rewards[item].tolist(), batch.length[item]
        actual.append((batch.first_history[: frame + 1 + extra, row].tolist(), *steps, *ending))
    assert sorted(actual) == sorted(expected)


def assert_returns_equal_the_twins(twin):
    expected = {}
    for episode, _ in twin.episodes():
        total = episode[-1]["to"] if episode[-1]["fate"] == "cut" else np.nan
        for step in reversed(episode):
            total = 0 if step["fate"] in ENDINGS else total
            total = expected[step["from"]] = step["reward"] + GAMMA * total
    rows = jnp.flatnonzero(twin.replay.steps[:, storage.KIND])
    values, ended = returns.read(twin.returns, twin.replay, rows)
    in_order = [expected[number] for number in twin.replay.observations[rows].tolist()]
    np.testing.assert_allclose(np.where(ended, values, np.nan), in_order, 1e-5)


@given(HISTORIES)
@settings(max_examples=30)
def test_episode_returns_equal_a_list_based_twin(history):
    assert_returns_equal_the_twins(played(history))


def test_returns_of_episodes_longer_than_a_chunk_and_than_the_ring():
    history = [("on", "on", "on")] * 330
    history[150], history[329] = ("cut", "on", "on"), ("terminated", "cut", "on")
    assert_returns_equal_the_twins(played(history, slots=200))


@given(HISTORIES, st.sets(st.integers(0, 60)), st.sampled_from([1, 200, 10**6]))
def test_segments_saved_at_any_moments_give_replay_back(history, moments, segment_bytes):
    twin, saved, saved_up_to = Twin(), [], np.zeros(COPIES, np.int64)
    original, segments.SEGMENT_BYTES = segments.SEGMENT_BYTES, segment_bytes
    try:
        for index, fates in enumerate(history, 1):
            twin.step(fates)
            if index in moments or index == len(history):
                saved += segments.new_segments(twin.replay, saved_up_to)
                saved_up_to = np.array(twin.replay.newest, np.int64)
    finally:
        segments.SEGMENT_BYTES = original
    restored = segments.empty(twin.replay)
    for segment in saved:
        segments.lay_over(restored, segment)
    assert_same_arrays(restored, twin.replay)


def test_every_stored_step_is_equally_likely():
    bits = jnp.asarray(np.random.default_rng(0).integers(2**32, size=(60_000, 2), dtype=np.uint32))
    for rounds in (1, 3, 50):
        # One copy is cut at every step, so its ring fills twice as fast.
        twin = played([("on", "cut", "terminated")] * rounds)
        batch = read(twin.replay, Uniform(COPIES, SLOTS).draw(twin.replay.filled, bits), 1, 1)
        counts = Counter(batch.first_history[0, batch.length > 0].tolist())
        assert counts.keys() == {window[0][0] for window in twin.windows(1)}
        assert chisquare(list(counts.values())).pvalue > 0.001


def test_an_observation_is_stored_once_in_its_own_dtype():
    replay = storage.create({"frame": jnp.zeros((4, 84, 84), jnp.uint8)}, capacity=100)
    stored = sum(array.nbytes for array in jax.tree.leaves((replay.observations, replay.steps)))
    assert stored == 100 * (84 * 84 + 12)
