"""Varies a batch of training pictures at random, on the device that they are on."""

import math

import torch
from torch.nn.functional import affine_grid, grid_sample

_SHIFT, _ZOOM, _TURN, _LIGHT = 0.08, 0.1, math.radians(10), 0.15  # the most, each way


def augment(pixels: torch.Tensor, kind: str) -> torch.Tensor:
    """`shift` moves, zooms, tilts and lights. `flip` also mirrors, and `rotate` also turns."""
    if kind == "none":
        return pixels
    chance = torch.rand(7, len(pixels), device=pixels.device) * 2 - 1
    across, down, zoom, tilt, light, side, quarter = chance
    angle = tilt * _TURN
    if kind == "rotate":
        angle = angle + (quarter * 2).floor() * math.pi / 2
    mirror = torch.ones_like(side) if kind == "shift" else torch.ones_like(side).copysign(side)
    cos, sin = angle.cos() * (1 + zoom * _ZOOM), angle.sin() * (1 + zoom * _ZOOM)
    # The grid spans 2, from -1 to 1.
    moves = [cos * mirror, -sin, across * 2 * _SHIFT, sin * mirror, cos, down * 2 * _SHIFT]
    grid = affine_grid(torch.stack(moves, 1).view(-1, 2, 3), [*pixels.shape], align_corners=False)
    moved = grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)
    return (moved * (1 + light * _LIGHT).view(-1, 1, 1, 1)).clamp(0, 255)
