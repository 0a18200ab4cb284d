"""Videos, and the play that they show."""

import sys

import gymnasium
import numpy as np
import pytest
from gyms import Drift
from picturing import untrained
from PIL import Image
from support import Walk

import multiq
from multiq.explain.playing import play
from multiq.explain.subject import Subject

pytestmark = pytest.mark.long


@pytest.mark.parametrize("source", ["support:Walk", "flappy", "CartPole-v1"])
def test_the_play_is_the_first_episode_of_the_evaluation(source):
    remembering = {"network.history": 2, "network.previous_step": True, "evaluation.epsilon": 0.3}
    agent = untrained(source, remembering)
    *moments, end = play(Subject(agent), 5, 1_000)
    result = multiq.evaluate(agent, seed=5, episodes=1)
    assert (end.step, end.score, end.action) == (result.lengths[0], result.scores[0], None)
    taken = np.mean([moment.values[moment.action] for moment in moments])
    assert taken == pytest.approx(result.predicted_q, abs=1e-5)


def test_the_command_writes_a_gif_and_an_mp4(cli, monkeypatch):
    untrained("flappy").save("run")
    assert cli("video", "run", "--steps", 12, "--fps", 20)[:2] == (0, "run/video.gif\n")
    gif = Image.open("run/video.gif")
    assert (gif.n_frames, gif.size, gif.info["duration"]) == (12, (288 + 230, 512), 50)
    env = gymnasium.make("multiq/FlappyBird-v0", render_mode="rgb_array")
    env.reset()
    assert np.abs(np.array(gif.convert("RGB"), int)[:, :288] - env.render()).mean() < 6

    assert cli("video", "run", "--steps", 12, "--out", "a.mp4")[0] == 0
    assert pytest.importorskip("imageio_ffmpeg").count_frames_and_secs("a.mp4")[0] == 12
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert "pip install imageio-ffmpeg" in cli("video", "run", "--out", "b.mp4")[2]
    assert "End its name in .gif, .mp4" in cli("video", "run", "--out", "b.png")[2]


class Painted(Drift):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def render(self):
        return (
            np.full((5, 7, 3), (200, 0, 0), np.uint8) if self.render_mode == "rgb_array" else None
        )


class PaintedIfAsked(Painted):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render = lambda: np.full((5, 7, 3), (200, 0, 0), np.uint8) if render_mode else None


class PaintedWalk(Walk):
    def render(self, state):
        return np.full((5, 7, 3), (200, 0, 0))


@pytest.mark.parametrize("env", [Painted, PaintedIfAsked, PaintedWalk, Painted()])
def test_any_environment_that_renders(env):
    frame = next(multiq.video(untrained("object:mine", env=env)).images())
    assert (frame.size, frame.getpixel((400, 300))) == ((7 * 64 + 230, 320), (200, 0, 0))


def test_gymnasiums_own_environments_render(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frames = list(multiq.video(untrained("CartPole-v1"), steps=3).images())
    assert [frame.size for frame in frames] == 3 * [(830, 400)]
