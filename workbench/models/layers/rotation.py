"""Moving `sinusoids` along time: (x turned by i) · sinusoids(j) = x · sinusoids(i + j)."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.models.layers.basic import angles_at
from workbench.models.layers.layout import EndToEnd


class Rotation(NamedTuple):
    """For each position, width/2 pairs. An odd width counts as the next even one."""

    cosines: Tensor
    #: Each sine negated, and then as it is.
    sines: Tensor
    #: `sinusoids` of the negated positions.
    backwards: Tensor

    def turn(self, x: Tensor) -> Tensor:
        pairs = torch.unflatten(x, -1, (-1, 2))
        return torch.addcmul(pairs * self.cosines, pairs.flip(-1), self.sines).flatten(-2)


def rotation_by(positions: Tensor, width: int, dtype: torch.dtype) -> Rotation:
    angles = angles_at(positions, width)[..., None]
    cosines, sines = angles.cos().to(dtype), angles.sin().to(dtype)
    negated = -sines
    backwards = torch.cat([negated, cosines], -1).flatten(-2)
    return Rotation(cosines, torch.cat([negated, sines], -1), backwards)


def rotation_of(layout: EndToEnd, step: int, width: int, dtype: torch.dtype) -> Rotation:
    """For tensors of frames × heads × width, whose frames lie `step` apart."""
    key = "rotation", step, width, dtype
    if key not in layout.made:
        layout.made[key] = rotation_by(step * layout.positions[:, None], width, dtype)
    rotation: Rotation = layout.made[key]
    return rotation
