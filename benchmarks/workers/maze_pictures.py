"""For a trained maze run: how much of Grad-CAM is on the exit, and where its Q-map peaks."""

import sys

import numpy as np

import multiq
from multiq.agent.policy import untrained_policy
from multiq.explain.attention import Attender
from multiq.explain.playing import play
from multiq.explain.subject import Subject

EPISODES, MAZES, FIRST_SEED = 30, 20, 1_000

trained, fresh = Subject(sys.argv[1]), Subject(sys.argv[1])
fresh.agent.policy = untrained_policy(fresh.settings, fresh.spaces, trained.agent.policy.scaling)

# The trained agent's moments with the exit in view. A wall is one colour from top to bottom.
sightings = []
for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
    for moment in play(trained, seed, 1_000):
        frame = moment.camera.own_picture()
        columns = (frame[..., 0] > frame[..., 1]).any(axis=0)
        if moment.action is not None and columns.any():
            sightings.append((moment.history, columns))
width = np.mean([columns.mean() for _, columns in sightings])
print(f"  {len(sightings)} frames, where the exit takes {width:.1%} of the columns")

for name, subject in (("trained", trained), ("untrained", fresh)):
    values = subject.compiled(subject.actor.q_values)
    for layer in (0, 1):
        attender, shares, blank = Attender(subject, layer), {"Grad-CAM": [], "saliency": []}, 0
        for history, columns in sightings:
            cam, saliency = attender(history, int(values(subject.agent.policy, history).argmax()))
            by_column = attender.spread(cam, (1, 48))[0], saliency.sum(axis=0).repeat(2)
            blank += not cam.any()
            for own, heat in zip(shares.values(), by_column, strict=True):
                # A map that is all zero points nowhere, and so counts as spread evenly.
                own.append(heat[columns].sum() / heat.sum() if heat.any() else columns.mean())
        means = ", ".join(f"{kind} {np.mean(own):.1%}" for kind, own in shares.items())
        print(f"  {name}, layer {layer}: {means} on the exit; {blank} maps are blank")


def walks_from_exit(grid: np.ndarray) -> np.ndarray:
    steps = np.where(grid == 2, 0.0, np.inf)
    for _ in range(grid.size):
        near = np.min([np.roll(steps, way, axis) for way in (-1, 1) for axis in (0, 1)], axis=0)
        steps = np.where(grid == 0, np.minimum(steps, near + 1), steps)
    return steps


peaks, chances = [], []
for seed in range(FIRST_SEED, FIRST_SEED + MAZES):
    picture = multiq.qmap(trained.agent, seed=seed)
    steps = walks_from_exit(picture._plane.scene.fields["grid"].T)
    peaks.append(steps.flat[np.nanargmax(picture.values[0])])
    chances.append((steps[~np.isnan(picture.values[0])] <= 3).mean())
near = int(np.sum(np.array(peaks) <= 3))
print(f"  The Q-map peaks within 3 cells of the exit in {near} of {MAZES} mazes", end=" ")
print(f"(by chance: {np.sum(chances):.1f})")
