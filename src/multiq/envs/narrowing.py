"""Giving an agent less than the environment offers: fewer colours, pixels or actions."""

from multiq.config.schema import Settings
from multiq.envs.pictures import View, four_axes, is_large
from multiq.envs.spaces import Part, Spaces
from multiq.errors import UsageError


def narrowed(spaces: Spaces, settings: Settings) -> Spaces:
    if settings.env.pixels != "rgb" or settings.env.shrink != (1, 1):
        spaces = _with_views(spaces, settings)
    return _with_actions(spaces, settings.env.actions) if settings.env.actions else spaces


def _with_views(spaces: Spaces, settings: Settings) -> Spaces:
    grids = [part for part in spaces.parts if part.is_grid and part.is_quantity]
    pictures = [part for part in grids if is_large(part.shape)] or grids
    if not pictures:
        raise UsageError(
            "env.pixels and env.shrink act on pictures, and the observation has no array of two "
            "to four axes. Leave them at 'rgb' and [1, 1]."
        )
    parts = (_viewed(part, settings) if part in pictures else part for part in spaces.parts)
    return spaces.model_copy(update={"parts": tuple(parts)})


def _viewed(part: Part, settings: Settings) -> Part:
    if part.screen:
        raise UsageError(
            "The emulator makes an Atari game's frames. In place of env.pixels and env.shrink, set "
            "grayscale, img_height and img_width in env.options."
        )
    pixels, shrink = settings.env.pixels, settings.env.shrink
    _, height, width, after = axes = four_axes(part.name, part.shape, settings.network.channels)
    last_channels = part.shape[-1:] if after > 1 else part.shape[-3:-2]
    if pixels != "rgb" and last_channels != (3,):
        raise UsageError(
            f"env.pixels = {pixels!r} needs red, green and blue, and the {part.name} has shape "
            f"{part.shape}. Leave it at 'rgb', which keeps a picture's channels as they are."
        )
    if height % shrink[0] or width % shrink[1]:
        raise UsageError(
            f"env.shrink = {list(shrink)} doesn't divide the {part.name}'s {height} rows and "
            f"{width} columns. Give a factor of each."
        )
    view = View(own_shape=part.shape, axes=axes, pixels=pixels, shrink=(shrink[0], shrink[1]))
    return part.model_copy(update={"shape": view.shape, "view": view})


def _with_actions(spaces: Spaces, actions: tuple[int, ...]) -> Spaces:
    if spaces.choices:
        raise UsageError("env.actions picks from Discrete actions, and these are MultiDiscrete.")
    offered = range(spaces.first_action, spaces.first_action + spaces.action_count)
    if unknown := [action for action in actions if action not in offered]:
        raise UsageError(
            f"env.actions holds {unknown[0]}, and the environment's actions are {offered[0]} to "
            f"{offered[-1]}. Choose from those."
        )
    kept = tuple(sorted({action - spaces.first_action for action in actions}))
    changes = {"action_count": len(kept), "kept": kept, "dropped": len(offered) - len(kept)}
    return spaces.model_copy(update=changes)
