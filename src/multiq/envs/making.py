"""From `env.id`, or from an object handed over, to an environment."""

from pkgutil import resolve_name
from typing import Any

import gymnasium

from multiq.config.catalogue import preset_paths
from multiq.config.schema import EnvSettings, Settings
from multiq.config.users_code import GYMNAX, check_importable, find_in, import_home
from multiq.envs.episodes import Environment
from multiq.envs.gymnax_adapter import GymnaxEnv, make_gymnax
from multiq.envs.interface import JaxEnv
from multiq.errors import UsageError, describe, did_you_mean
from multiq.games.registration import GAMES


def make_environment(settings: Settings, handed: Any = None, *, trust: bool) -> Environment:
    """`handed` is an environment or a callable that makes one, to use in place of `env.id`."""
    if handed is None:
        check_importable(settings.env.id, "environment", "env", trust=trust)
    try:
        env = _build(settings.env, handed)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Can't make the environment {settings.env.id!r} ({describe(error)}). Check its code "
            "and env.options."
        ) from error
    return Environment(env, settings)


def _build(settings: EnvSettings, handed: Any) -> JaxEnv:
    if handed is None and settings.id.startswith(GYMNAX):
        return make_gymnax(settings.id.removeprefix(GYMNAX), settings.options)
    made = _find(settings.id) if handed is None else handed
    if isinstance(made, type) or (callable(made) and not hasattr(made, "step")):
        made = made(**settings.options)
    elif settings.options:
        raise UsageError("env.options needs a class or function, but this environment is made.")
    return _as_jax_env(made, settings.id)


def _as_jax_env(made: Any, env_id: str) -> JaxEnv:
    if isinstance(made, tuple) and len(made) == 2 and hasattr(made[0], "step_env"):
        return GymnaxEnv(*made)
    if hasattr(made, "step_env"):
        return GymnaxEnv(made, made.default_params)
    if isinstance(made, gymnasium.Env):
        raise _written_in_python(env_id)
    if not isinstance(made, JaxEnv):
        raise UsageError(
            f"{env_id!r} gave a {type(made).__name__}, which is not a JAX environment. One has "
            "observation_space, action_space, reset(key) and step(state, action, key)."
        )
    return made


def _find(env_id: str) -> Any:
    if env_id in GAMES:
        return resolve_name(GAMES[env_id].rules)
    if env_id.endswith(".py"):
        raise UsageError(f"Name the function or class too, as in {env_id}:make_env.")
    name = env_id
    if ":" in env_id:
        module, name = import_home(env_id), env_id.rpartition(":")[2]
        if hasattr(module, name) or name not in gymnasium.registry:
            return find_in(module, env_id)
    if name in gymnasium.registry:
        raise _written_in_python(env_id)
    hint = did_you_mean(
        env_id,
        [*preset_paths(), *GAMES],
        otherwise="Give a preset, a .toml file, a game's id, gymnax:NAME or file.py:function.",
    )
    raise UsageError(f"Unknown environment or preset {env_id!r}. {hint}")


def _written_in_python(env_id: str) -> UsageError:
    return UsageError(
        f"{env_id!r} is a Gymnasium environment that steps in Python, and multiq trains on JAX "
        "environments. Use a JAX version, such as gymnax:CartPole-v1."
    )
