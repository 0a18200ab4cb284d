"""Register the games with Gymnasium, without making `import multiq` wait for Gymnasium."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple


class Listing(NamedTuple):
    rules: str
    """Where the JAX environment is, as `module:class`."""
    step_limit: int


GAMES = {
    "multiq/FlappyBird-v0": Listing("multiq.games.flappy:FlappyBird", 10_000),
    "multiq/Pong-v0": Listing("multiq.games.pong:Pong", 10_000),
    "multiq/RaycastMaze-v0": Listing("multiq.games.maze:RaycastMaze", 1_000),
}


def register_with_gymnasium() -> None:
    """Register now if Gymnasium is loaded, and otherwise as soon as it is."""
    if "gymnasium" in sys.modules:
        _register(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _AfterGymnasium())


def _register(gymnasium: ModuleType) -> None:
    for env_id, listing in GAMES.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(
                env_id,
                entry_point="multiq.games.gymnasium_env:GameEnv",
                max_episode_steps=listing.step_limit,
                kwargs={"rules": listing.rules},
            )


class _AfterGymnasium:
    """An import hook, since Gymnasium has no plug-in mechanism."""

    searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "gymnasium" or self.searching:
            return None
        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_register(module: ModuleType) -> None:
                execute(module)
                _register(module)

            spec.loader.exec_module = execute_then_register  # type: ignore[method-assign]
        return spec
