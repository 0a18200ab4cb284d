import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from multiq.replay import ReplayBuffer
from multiq.replay.mailbox import Mailbox

pytestmark = pytest.mark.optimised

SAMPLINGS = ["uniform", "without_replacement", "proportional", "ranked"]


def filled(sampling, count=70):
    buffer = ReplayBuffer(50, sampling, alpha=0.9, beta=0.7, seed=1)
    numbers = np.arange(count)
    buffer.add_batch(number=numbers, frame=np.uint8(numbers[:, None, None] * np.eye(2)))
    buffer.update_priorities(np.arange(len(buffer)), np.arange(len(buffer)))
    return buffer


def used(buffer):
    batches = []
    for number in range(100, 105):
        buffer.add(number=number, frame=np.zeros((2, 2), np.uint8))
        batches.append(buffer.sample(40 if number == 102 else 6))
        buffer.update_priorities(batches[-1].indices, batches[-1].data["number"] % 7)
    return [tuple(batch) for batch in batches]


def test_any_names_come_back_as_numpy_arrays_of_their_own_dtypes():
    buffer = ReplayBuffer(1e3, "ranked")
    buffer.add(self=np.ones(3, np.float16), done=True, action=2, reward=0.1, pair=[1, 2])
    batch = buffer.sample(5)
    assert {name: (array.dtype.name, array.shape) for name, array in batch.data.items()} == {
        "self": ("float16", (5, 3)),
        "done": ("bool", (5,)),
        "action": ("int64", (5,)),
        "reward": ("float64", (5,)),
        "pair": ("int64", (5, 2)),
    }
    assert (batch.indices.tolist(), batch.weights.tolist(), len(buffer)) == ([0] * 5, [1] * 5, 1)


@pytest.mark.parametrize("count", [0, 20, 70, 170])
def test_a_batched_add_equals_single_ones(count):
    batched, single = filled("ranked", 30), filled("ranked", 30)
    batched.sample(1), single.sample(1)
    frames = np.zeros((count, 2, 2), np.uint8)
    batched.add_batch(number=np.arange(count), frame=frames)
    for number, frame in enumerate(frames):
        single.add(frame=frame, number=number)
    np.testing.assert_equal(used(batched), used(single))


@pytest.mark.parametrize(
    ("first", "later"), [(0, 0.5), (True, 3), (np.uint8(1), 300), (np.uint8(1), -1), (0.5, 2)]
)
def test_a_later_value_is_never_cut_to_fit_the_first(first, later):
    buffer = ReplayBuffer(2, "without_replacement")
    buffer.add(value=first)
    buffer.add(value=later)
    assert sorted(buffer.sample(2).data["value"].tolist()) == sorted([first, later])


def test_a_batch_is_not_changed_by_later_calls():
    buffer = filled("ranked")
    batch = buffer.sample(32)
    kept = copy.deepcopy(batch)
    used(buffer)
    np.testing.assert_equal(tuple(batch), tuple(kept))


def test_beta_can_follow_a_schedule():
    low, high = (filled("proportional").sample(32, beta=beta).weights for beta in (0.5, 1))
    np.testing.assert_allclose(low**2, high, 1e-5)
    assert high.min() < 0.5


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_loaded_or_copied_buffer_goes_on_as_the_original(sampling):
    buffer = filled(sampling)
    used(buffer)
    buffer.save("буфер 1.safetensors")
    loaded, copied = ReplayBuffer.load("буфер 1.safetensors"), copy.deepcopy(buffer)
    expected = used(buffer)
    np.testing.assert_equal([used(loaded), used(copied)], [expected, expected])
    assert [path.name for path in Path().iterdir()] == ["буфер 1.safetensors"]


def test_an_empty_buffer_can_be_saved():
    ReplayBuffer(5, "ranked").save("empty")
    assert repr(ReplayBuffer.load("empty")) == "<ReplayBuffer: 0 of 5 items, ranked>"


def test_a_buffer_stored_in_format_1_opens():
    loaded = ReplayBuffer.load(ROOT / "tests/data/buffer-format-1.safetensors")
    np.testing.assert_equal(used(loaded), used(filled("ranked")))


def test_a_cut_file_is_named():
    filled("uniform").save("saved")
    Path("saved").write_bytes(Path("saved").read_bytes()[:-9])
    with pytest.raises(ValueError, match="saved is damaged"):
        ReplayBuffer.load("saved")


FRAME = np.zeros((2, 2), np.uint8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.update_priorities([1, 2], [1, np.nan]), "NaN or infinite"),
        (lambda b: b.update_priorities([1, 2], [-np.inf, 1]), "NaN or infinite"),
        (lambda b: b.update_priorities([1, 50], [1, 1]), "below 50"),
        (lambda b: b.update_priorities([-1], [1]), "below 50"),
        (lambda b: b.update_priorities([1.5], [1]), "whole number"),
        (lambda b: b.update_priorities([1, 2], [1]), "1 errors for 2 indices"),
        (lambda b: b.add(number=1), "an item has number, frame"),
        (lambda b: b.add(number=1, frame=0), r"shape \(2, 2\), not \(\)"),
        (lambda b: b.add(number=[1], frame=FRAME[None]), "add_batch for several"),
        (lambda b: b.add(frame=FRAME, number="one"), "not an array of numbers"),
        (lambda b: b.add(frame=FRAME, number={"a": 1}), "not an array of numbers"),
        (lambda b: b.add_batch(number=[1, 2], frame=FRAME[None]), "same length"),
        (lambda b: b.sample(0), "batch_size can't be 0"),
        (lambda b: b.sample(4, beta=2), "beta can't be 2"),
        (lambda b: ReplayBuffer(0), "capacity can't be 0"),
        (lambda b: ReplayBuffer(10**8, "ranked"), "to 16,000,000"),
        (lambda b: ReplayBuffer(5, alpha=-1), "alpha can't be -1"),
        (lambda b: ReplayBuffer(5, "rank"), "'ranked'"),
        (lambda b: ReplayBuffer(10**9).add(x=np.zeros(10**4)), "need 80,000.0 GB"),
        (lambda b: ReplayBuffer(5).sample(1), "Add more first"),
        (lambda b: filled("without_replacement").sample(51), "51 items from 50"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(mistake, message):
    buffer = filled("ranked")
    with pytest.raises(ValueError, match=message):
        mistake(buffer)
    np.testing.assert_equal(used(buffer), used(filled("ranked")))


@pytest.mark.parametrize("sampling", ["proportional", "ranked"])
def test_the_largest_and_smallest_errors_leave_it_usable(sampling):
    buffer = filled(sampling)
    buffer.update_priorities(np.arange(50), [3e38] * 25 + [0] * 25)
    batch = buffer.sample(512)
    assert (batch.indices < 25).mean() > 0.7
    assert np.isfinite(batch.weights).all()


def test_an_interrupted_draw_loses_nothing(monkeypatch):
    buffer, twin = filled("ranked"), filled("ranked")
    used(buffer), used(twin), twin.sample(6)

    def interrupted(mailbox):
        mailbox.function(mailbox.state, mailbox._box)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Mailbox, "call", interrupted)
        with pytest.raises(KeyboardInterrupt):
            buffer.sample(6)
    np.testing.assert_equal(used(buffer), used(twin))


def test_the_example_finds_the_values_with_no_other_part_of_multiq():
    code = (
        "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__');"
        "print(sorted({m.split('.')[1] for m in sys.modules if m.startswith('multiq.')}))"
    )
    example = ROOT / "examples/replay_buffer.py"
    output = subprocess.check_output([sys.executable, "-c", code, example], text=True).splitlines()
    assert output[0] == "[0.66 0.73 0.81 0.9  1.  ]"
    # `import multiq` itself loads its errors, and a hook that registers its games.
    assert output[1] == "['cpu', 'errors', 'games', 'ram', 'replay']"
