"""An episode of the agent's own play, moment by moment."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from multiq.agent.compiling import device
from multiq.agent.policy import Policy, epsilon_greedy
from multiq.agent.randomness import evaluation_bits
from multiq.envs.histories import History
from multiq.explain.cameras import Camera, Image, open_camera
from multiq.explain.subject import Subject


class Moment(NamedTuple):
    step: int
    score: float
    history: History
    values: NDArray[np.float32]
    """Of the agent's own actions, and −∞ for an illegal one."""
    action: int | None
    """None at the episode's end."""
    camera: Camera
    """It moves on with the episode."""


def play(subject: Subject, seed: int | None, steps: int, *, film: bool = False) -> Iterator[Moment]:
    """The first episode of the evaluation with this seed, up to its end or `steps` moments."""
    settings, actor = subject.settings, subject.actor
    words = subject.episode_words(seed)

    def choose(policy: Policy, history: History, bits: jax.Array) -> object:
        values, epsilon = actor.q_values(policy, history), jnp.float32(settings.evaluation.epsilon)
        return values[0], epsilon_greedy(values, actor.legal(history), epsilon, bits)[0]

    chosen, policy = (
        subject.shared(choose),
        jax.device_put(subject.agent.policy, device(settings)),
    )
    with closing(
        open_camera(settings, subject.environment, subject.shared, words[0], film)
    ) as camera:
        score, over = 0.0, False
        for step in range(steps):
            history, bits = (
                camera.history(),
                evaluation_bits(words, np.array([step + 1], np.uint32)),
            )
            values, action = chosen(policy, history, bits)
            yield Moment(
                step, score, history, np.array(values), None if over else int(action), camera
            )
            if over:
                return
            score, over = camera.step(int(action))


def seen_picture(subject: Subject, moment: Moment) -> Image:
    """The picture that the first encoder reads, in colour where that is known."""
    if (own := moment.camera.own_picture()) is not None:
        return own
    picture = subject.pictures[0]
    before, *_, after = picture.shape
    x = np.asarray(moment.history[picture.part][-1, 0]).reshape(picture.shape)
    # Channels in front are colours if there are three, and otherwise a stack of frames.
    x = np.moveaxis(x[..., 0], 0, -1) if after == 1 and before % 3 == 0 else x[-1]
    if x.dtype != np.uint8:
        x = x.astype(np.float64)
        x = 255 * (x - x.min()) / (np.ptp(x) or 1)
    if x.shape[2] == 2:
        x = np.dstack([x, x.min(axis=2)])
    colours = x[..., -3:] if x.shape[2] % 3 == 0 else x.max(axis=2, keepdims=True).repeat(3, axis=2)
    return colours.astype(np.uint8)
