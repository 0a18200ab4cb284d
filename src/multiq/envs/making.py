"""From `env.id`, or from an object handed over, to an environment."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium

from multiq.config.catalogue import preset_paths
from multiq.config.schema import EnvSettings
from multiq.config.sources import split_file_reference
from multiq.envs.episodes import Environment
from multiq.envs.gymnax_adapter import GymnaxEnv, make_gymnax
from multiq.envs.interface import JaxEnv
from multiq.errors import UsageError, describe, did_you_mean
from multiq.games.registration import GAMES

GYMNAX = "gymnax:"
# Marks the id of something that was handed over, and that no import would find again.
OBJECT = "object:"


def make_environment(settings: EnvSettings, handed: Any = None, *, trust: bool) -> Environment:
    """`handed` is an environment or a callable that makes one, to use in place of `settings.id`."""
    if handed is None and is_users_code(settings.id):
        if settings.id.startswith(OBJECT):
            raise UsageError(
                f"This run used {settings.id.removeprefix(OBJECT)!r}, which can't be imported by "
                "name. In Python, hand it over with env=."
            )
        if not trust:
            raise UsageError(
                f"This run's environment is the code {settings.id!r}, which is not imported "
                "unasked. If you trust it, add --trust (in Python: trust=True, or env=)."
            )
    try:
        env = _build(settings, handed)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"Can't make the environment {settings.id!r} ({describe(error)}). Check its code and "
            "env.options."
        ) from error
    return Environment(env, settings.step_limit)


def is_users_code(env_id: str) -> bool:
    return ":" in env_id and not env_id.startswith(GYMNAX)


def name_of(handed: Any) -> str:
    """The `env.id` to record for an environment, or a maker of one, that was handed over."""
    module = sys.modules.get(getattr(handed, "__module__", ""))
    name = getattr(handed, "__qualname__", type(handed).__qualname__)
    if not module or module.__name__ == "__main__" or getattr(module, name, None) is not handed:
        return OBJECT + name
    # A lone file is usually importable only from beside the script, so its path is recorded.
    file = getattr(module, "__file__", None) or ""
    return f"{file if file.endswith('.py') and not module.__package__ else module.__name__}:{name}"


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
        file = split_file_reference(env_id)
        home, _, name = env_id.rpartition(":")
        module = _import_file(file[0]) if file else import_module(home)
        if hasattr(module, name):
            return getattr(module, name)
        if name not in gymnasium.registry:
            hint = did_you_mean(name, vars(module), otherwise="Name a function or class in it.")
            raise UsageError(f"{home} has no {name!r}. {hint}")
    if name in gymnasium.registry:
        raise _written_in_python(env_id)
    hint = did_you_mean(
        env_id,
        [*preset_paths(), *GAMES],
        otherwise="Give a preset, a .toml file, a game's id, gymnax:NAME or file.py:function.",
    )
    raise UsageError(f"Unknown environment or preset {env_id!r}. {hint}")


def _import_file(path: Path) -> Any:
    spec = spec_from_file_location(f"multiq_user_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise UsageError(f"There is no file {path}. Check the path.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    # As when the file is run as a script, it can import the files beside it.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


def _written_in_python(env_id: str) -> UsageError:
    return UsageError(
        f"{env_id!r} is a Gymnasium environment that steps in Python, and multiq trains on JAX "
        "environments. Use a JAX version, such as gymnax:CartPole-v1."
    )
