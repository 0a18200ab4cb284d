"""Which parts of an observation are pictures, and which of their axes are height and width."""

from typing import NamedTuple

from jaxtyping import Array, Shaped

from multiq.config.schema import NetworkSettings
from multiq.envs.pictures import Axes, four_axes, is_large
from multiq.envs.spaces import Part, Spaces
from multiq.errors import UsageError


class Picture(NamedTuple):
    part: int
    shape: Axes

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
    grids = {i: p for i, p in enumerate(spaces.parts) if p.is_grid}
    chosen = {i: p for i, p in grids.items() if is_large(p.own_shape)}
    if network.encoder != "auto":
        chosen = chosen or grids
    if not chosen and network.encoder in ("patches", "strips", "nature"):
        raise UsageError(
            f"network.encoder = {network.encoder!r} reads pictures, and the observation has no "
            "array of two to four axes. Leave it at 'auto'."
        )
    return [Picture(index, _axes(part, network.channels)) for index, part in chosen.items()]


def _axes(part: Part, channels: str) -> Axes:
    return (1, *part.view.shape) if part.view else four_axes(part.name, part.shape, channels)
