from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from support import assert_same_arrays

from multiq.replay import samplers, storage, windows
from multiq.runs import segments

COPIES, SLOTS = 3, 8
add, read = jax.jit(storage.add), jax.jit(windows.read, static_argnums=3)

FATES = st.sampled_from(["on", "on", "on", "terminated", "cut"])
HISTORIES = st.lists(st.tuples(*[FATES] * COPIES), min_size=1, max_size=60)


class Twin:
    """Plays into replay and into plain lists. Every observation is a different number."""

    def __init__(self):
        self.current = list(range(1, COPIES + 1))
        self.issued = COPIES
        self.transitions = [[] for _ in range(COPIES)]
        self.replay = storage.create(jnp.array(self.current), COPIES * SLOTS)

    def fresh(self):
        self.issued += 1
        return self.issued

    def step(self, fates):
        for copy, fate in enumerate(fates):
            before, after = self.current[copy], self.fresh()
            self.current[copy] = after if fate == "on" else self.fresh()
            step = {"from": before, "action": before % 5, "reward": before / 2, "to": after}
            self.transitions[copy].append(step | {"fate": fate})

        def column(name):
            return jnp.array([steps[-1][name] for steps in self.transitions])

        steps = storage.Steps(
            action=column("action"),
            reward=column("reward"),
            terminated=np.array(fates) == "terminated",
            ended=np.array(fates) != "on",
            observation=column("to"),
            acts_on=jnp.array(self.current),
        )
        self.replay = add(self.replay, steps)

    def remembered(self, copy):
        """The newest transitions that fit: one slot each, two if cut, and one for the present."""
        kept, room = [], SLOTS - 1
        for step in reversed(self.transitions[copy]):
            room -= 2 if step["fate"] == "cut" else 1
            if room < 0:
                break
            kept.insert(0, step)
        return kept

    def windows(self, n):
        for copy in range(COPIES):
            steps = self.remembered(copy)
            for index, first in enumerate(steps):
                window = []
                for step in steps[index : index + n]:
                    window.append(step)
                    if step["fate"] != "on":
                        break
                rewards = [step["reward"] for step in window] + [0] * (n - len(window))
                last = None if window[-1]["fate"] == "terminated" else window[-1]["to"]
                yield first["from"], first["action"], rewards, len(window), last


def played(history):
    twin = Twin()
    for fates in history:
        twin.step(fates)
    return twin


@given(HISTORIES, st.sampled_from([1, 2, 5]))
def test_windows_equal_a_list_based_twin(history, n):
    twin = played(history)
    copy, slot = np.divmod(np.arange(COPIES * SLOTS), SLOTS)
    batch = jax.tree.map(lambda array: array.tolist(), read(twin.replay, copy, slot, n))
    actual = [
        (first, action, rewards, length, None if terminated else last)
        for first, action, rewards, length, terminated, last in zip(*batch, strict=True)
        if length
    ]
    assert sorted(actual) == sorted(twin.windows(n))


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
    assert_same_arrays(segments.assemble(twin.replay, saved), twin.replay)


def test_every_stored_step_is_equally_likely():
    bits = jnp.asarray(np.random.default_rng(0).integers(2**32, size=(60_000, 2), dtype=np.uint32))
    for rounds in (1, 3, 50):
        # One copy is cut at every step, so its ring fills twice as fast.
        twin = played([("on", "cut", "terminated")] * rounds)
        batch = read(twin.replay, *samplers.uniform(twin.replay, bits), 1)
        counts = Counter(batch.first_observation[batch.length > 0].tolist())
        assert counts.keys() == {window[0] for window in twin.windows(1)}
        assert chisquare(list(counts.values())).pvalue > 0.001


def test_an_observation_is_stored_once_in_its_own_dtype():
    replay = storage.create({"frame": jnp.zeros((4, 84, 84), jnp.uint8)}, capacity=100)
    stored = sum(array.nbytes for array in jax.tree.leaves((replay.observations, replay.steps)))
    assert stored == 100 * (84 * 84 + 12)
