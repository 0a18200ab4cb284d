"""From `env.id`, or from an object handed over, to a function that makes the environment."""

import copy
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import gymnasium

from multiq.config.catalogue import preset_paths
from multiq.config.schema import EnvSettings
from multiq.config.users_code import find_in, import_home
from multiq.errors import UsageError, did_you_mean
from multiq.games.registration import GAMES


def find_maker(settings: EnvSettings, handed: Any) -> Callable[..., Any]:
    found = _find(settings) if handed is None else handed
    if isinstance(found, type) or (callable(found) and not hasattr(found, "step")):
        return partial(found, **settings.options)
    if settings.options:
        raise UsageError("env.options needs a class or function, but this environment is made.")
    if not isinstance(found, gymnasium.Env):
        return lambda: found
    return partial(_duplicate, found)


def _duplicate(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    refusal = UsageError(
        "Training needs several copies of the environment, and this one can't be copied as it is. "
        "Give a function that makes one, such as lambda: gymnasium.make(...)."
    )
    # A copy of such an environment is made anew, and would lose whatever was changed since.
    if isinstance(env.unwrapped, gymnasium.utils.EzPickle):
        raise refusal
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise refusal from error


def _find(settings: EnvSettings) -> Any:
    name = env_id = settings.id
    if env_id in GAMES:
        return resolve_name(GAMES[env_id].rules)
    if env_id.endswith(".py"):
        raise UsageError(f"Name the function or class too, as in {env_id}:make_env.")
    if ":" in env_id:
        module, name = import_home(env_id), env_id.rpartition(":")[2]
        if hasattr(module, name) or name not in gymnasium.registry:
            return find_in(module, env_id)
    if name in gymnasium.registry:
        # multiq checks every step itself, where Gymnasium's checker looks at the first.
        return partial(
            gymnasium.make, name, max_episode_steps=settings.step_limit, disable_env_checker=True
        )
    hint = did_you_mean(
        env_id,
        [*preset_paths(), *GAMES, *gymnasium.registry],
        otherwise="Give a preset, a .toml file, a Gymnasium id, gymnax:NAME or file.py:function.",
    )
    raise UsageError(f"Unknown environment or preset {env_id!r}. {hint}")
