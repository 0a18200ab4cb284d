"""Flappy Bird, by the rules of the PyGame Learning Environment. Pixels; y grows downward."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from multiq.games.registration import GAMES

WIDTH, HEIGHT = 288, 512
GROUND = 404.48
BIRD_X, BIRD_WIDTH, BIRD_HEIGHT = 57, 34, 24
PIPE_WIDTH, PIPE_GAP, PIPE_SPEED = 52, 100, 4
FIRST_PIPES_X = (340.0, 484.0, 628.0)
RECYCLED_PIPE_X = 397.6
GAP_TOP_MIN, GAP_TOP_MAX = 25, 192
GRAVITY, FLAP_POWER, MAX_FALL_SPEED = 1, 9, 10
DEATH_REWARD = -5
FLAP = 0

# Ranges of a pipe's centre: where it can hit the bird, and where it counts as passed.
HIT_FROM, HIT_TO = 31, 100
PASS_FROM, PASS_TO = 79, 83


class State(NamedTuple):
    y: Float[Array, ""]
    velocity: Float[Array, ""]
    flap_pending: Bool[Array, ""]
    just_flapped: Bool[Array, ""]
    pipe_x: Float[Array, "3"]
    gap_top: Int[Array, "3"]
    score: Int[Array, ""]


class FlappyBird:
    step_limit = GAMES["multiq/FlappyBird-v0"].step_limit

    def __init__(self) -> None:
        # y, velocity, then for each of two pipes: distance, gap top, gap bottom.
        low = [-32, -16, 0, 0, 0, 0, 0, 0]
        high = [HEIGHT, 16, 600, HEIGHT, HEIGHT, 600, HEIGHT, HEIGHT]
        self.observation_space = spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
        self.action_space: spaces.Discrete[np.int64] = spaces.Discrete(2)

    def reset(self, key: PRNGKeyArray) -> tuple[State, Float[Array, "8"]]:
        state = State(
            y=jnp.float32(HEIGHT / 2),
            velocity=jnp.float32(0),
            flap_pending=jnp.bool(True),
            just_flapped=jnp.bool(False),
            pipe_x=jnp.array(FIRST_PIPES_X, jnp.float32),
            gap_top=_draw_gap_top(key, (3,)),
            score=jnp.int32(0),
        )
        return state, self.observe(state)

    def step(
        self, state: State, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[State, Float[Array, "8"], Float[Array, ""], Bool[Array, ""], bool, dict[str, Any]]:
        # Death and points are judged before anything moves, and the move happens regardless.
        y, x, gap_top = state.y, state.pipe_x, state.gap_top
        outside_gap = (y <= gap_top) | (y > gap_top + PIPE_GAP - BIRD_HEIGHT)
        hits_pipe = jnp.any((x > HIT_FROM) & (x < HIT_TO) & outside_gap)
        dead = hits_pipe | (y <= 0) | (y >= GROUND - BIRD_HEIGHT)
        passed = jnp.sum((x > PASS_FROM) & (x <= PASS_TO), dtype=jnp.int32)
        reward = (passed + DEATH_REWARD * dead).astype(jnp.float32)

        recycled = x < -PIPE_WIDTH
        # Pipes are far enough apart that play never recycles two at once.
        gap_top = jnp.where(recycled, _draw_gap_top(key, ()), gap_top)
        x = jnp.where(recycled, RECYCLED_PIPE_X, x) - PIPE_SPEED

        flap = action == FLAP
        velocity = jnp.where(flap, 0.0, state.velocity)
        falls = ~state.just_flapped & (velocity < MAX_FALL_SPEED)
        rises = ~state.just_flapped & (flap | state.flap_pending)
        velocity += GRAVITY * falls - FLAP_POWER * rises

        state = State(
            y=y + velocity,
            velocity=velocity,
            flap_pending=jnp.bool(False),
            just_flapped=rises,
            pipe_x=x,
            gap_top=gap_top,
            score=state.score + passed,
        )
        return state, self.observe(state), reward, dead, False, {"score": state.score}

    def observe(self, state: State) -> Float[Array, "8"]:
        distance = state.pipe_x - HIT_FROM
        # Passed pipes rank last, so that any state that can be set has an observation.
        rank = jnp.where(distance > 0, distance, 1e6 + distance)
        nearest = jnp.argmin(rank)
        second = jnp.argmin(jnp.where(jnp.arange(3) == nearest, jnp.inf, rank))
        numbers = [state.y, state.velocity]
        for pipe in (nearest, second):
            numbers += [distance[pipe], state.gap_top[pipe], state.gap_top[pipe] + PIPE_GAP]
        return jnp.stack(numbers, dtype=jnp.float32)


def _draw_gap_top(key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "..."]:
    # Philox, because JAX's default generator would take longer than the rest of the step.
    word = jnp.bitwise_xor.reduce(jax.random.key_data(key), keepdims=True)
    bits = jax.random.bits(jax.random.wrap_key_data(word, impl="philox2x32"), shape, jnp.uint32)
    return GAP_TOP_MIN + (bits % (GAP_TOP_MAX - GAP_TOP_MIN + 1)).astype(jnp.int32)
