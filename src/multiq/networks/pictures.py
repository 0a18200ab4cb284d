"""Which parts of an observation are pictures, and which of their axes are height and width."""

import math
from typing import NamedTuple

from jaxtyping import Array, Shaped

from multiq.config.schema import NetworkSettings
from multiq.envs.spaces import Part, Spaces
from multiq.errors import UsageError

# A smaller array is as likely a table or a board, and is cheap to read flat.
LEAST_SIDE = 32


class Picture(NamedTuple):
    part: int
    shape: tuple[int, int, int, int]
    """The part's axes as four: channels before, height, width, channels after."""

    @property
    def sides(self) -> tuple[int, int]:
        return self.shape[1:3]

    @property
    def channels(self) -> int:
        return self.shape[0] * self.shape[3]

    def arranged(
        self, x: Shaped[Array, "frames batch pixels"]
    ) -> Shaped[Array, "frames batch height width channels"]:
        x = x.reshape(*x.shape[:2], *self.shape).transpose(0, 1, 3, 4, 2, 5)
        return x.reshape(*x.shape[:4], -1)


def find_pictures(network: NetworkSettings, spaces: Spaces) -> list[Picture]:
    if network.encoder == "flat":
        return []
    grids = {i: p for i, p in enumerate(spaces.parts) if _is_grid(p)}
    chosen = {i: p for i, p in grids.items() if sorted(p.shape)[-2] >= LEAST_SIDE}
    if network.encoder != "auto":
        chosen = chosen or grids
    if not chosen and network.encoder in ("patches", "nature"):
        raise UsageError(
            f"network.encoder = {network.encoder!r} reads pictures, and the observation has no "
            "array of two to four axes. Leave it at 'auto'."
        )
    return [Picture(index, _four_axes(part, network.channels)) for index, part in chosen.items()]


def _is_grid(part: Part) -> bool:
    return 2 <= len(part.shape) <= 4 and not (part.categories or part.is_mask)


def _four_axes(part: Part, channels: str) -> tuple[int, int, int, int]:
    shape = part.shape
    height = {"first": len(shape) - 2, "last": 0}.get(channels)
    if len(shape) == 2:
        height = 0
    elif height is None:
        # Only where both sides are far longer than any other axis.
        clear = (
            at
            for at in range(len(shape) - 1)
            if min(shape[at : at + 2]) >= 2 * max(shape[:at] + shape[at + 2 :])
        )
        if (height := next(clear, None)) is None:
            raise UsageError(
                f"The {part.name} has shape {shape}, which leaves doubt about its channels. Set "
                "network.channels to 'first' or 'last', or network.encoder to 'flat'."
            )
    before, after = math.prod(shape[:height]), math.prod(shape[height + 2 :])
    return before, shape[height], shape[height + 1], after
