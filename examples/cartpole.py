"""CartPole (Barto, Sutton and Anderson 1983) as a JAX environment of your own.

multiq train examples/cartpole.py:CartPole
"""

import jax
import jax.numpy as jnp
from gymnasium import spaces

GRAVITY, TOTAL_MASS, POLE_MASS, HALF_LENGTH, SECONDS_PER_STEP = 9.8, 1.1, 0.1, 0.5, 0.02


class CartPole:
    observation_space = spaces.Box(-jnp.inf, jnp.inf, (4,))
    action_space = spaces.Discrete(2)
    step_limit = 500

    def __init__(self, force: float = 10.0) -> None:
        self.force = force

    def reset(self, key: jax.Array) -> tuple:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: jax.Array, action: jax.Array, key: jax.Array) -> tuple:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        force = self.force * (2 * action - 1)
        push = (force + POLE_MASS * HALF_LENGTH * spin**2 * sin) / TOTAL_MASS
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS)
        spin_gain = (GRAVITY * sin - cos * push) / inertia
        speed_gain = push - POLE_MASS * HALF_LENGTH * spin_gain * cos / TOTAL_MASS
        state += SECONDS_PER_STEP * jnp.stack([speed, speed_gain, spin, spin_gain])
        terminated = (abs(state[0]) > 2.4) | (abs(state[2]) > jnp.deg2rad(12))
        return state, state, 1.0, terminated, False, {}
