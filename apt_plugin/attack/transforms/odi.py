"""ODI (Byun et al., 2022): the picture, printed on an object and photographed.

The original rasterizes meshes with PyTorch3D. Here each object is a surface z = -(a x^2 + b y^2),
which a pixel's ray meets in closed form. The picture covers |x|, |y| <= 1.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from apt_plugin.attack.transforms.views import pixel_centres

CURVATURES = {"book": (0.0, 0.0), "package": (0.25, 0.0), "pillow": (0.15, 0.15)}
OBJECT_EXTENT = 1.15  # a border in the object's colour surrounds the picture
MAX_ANGLE = math.radians(35)
FOCAL_LENGTH = 1 / math.tan(math.radians(60) / 2)  # at this distance the picture fills the frame


@dataclass(frozen=True)
class Scene:
    """One row per image. The camera is on the z axis, and looks at the origin."""

    curvature: Tensor  # (N, 2)
    angles: Tensor  # (N, 3): about the x, y and z axes
    distance: Tensor  # (N, 1), in focal lengths
    colour: Tensor  # (N, channels)
    ambient: Tensor  # (N, 1)
    diffuse: Tensor  # (N, 1)
    light: Tensor  # (N, 3): towards the lamp, from the camera's point of view

    @classmethod
    def draw(cls, batch: int, channels: int, device: torch.device | None = None) -> Scene:
        def uniform(low: float, high: float, columns: int = 1) -> Tensor:
            return torch.empty(batch, columns, device=device).uniform_(low, high)

        return cls(
            curvature=_curvatures(device)[torch.randint(len(CURVATURES), (batch,), device=device)],
            angles=uniform(-MAX_ANGLE, MAX_ANGLE, 3),
            distance=uniform(0.8, 1.2),
            colour=uniform(0.1, 0.7, channels),
            ambient=uniform(0.6, 0.9),
            diffuse=uniform(0.0, 0.5),
            light=F.normalize(F.pad(uniform(-0.7, 0.7, 2), (0, 1), value=1.0), dim=1),
        )


def object_diverse_input(images: Tensor) -> Tensor:
    return render(images, Scene.draw(len(images), images.shape[1], images.device))


def render(images: Tensor, scene: Scene) -> Tensor:
    def per_image(values: Tensor) -> tuple[Tensor, ...]:
        return values.to(images)[:, :, None, None].unbind(1)

    height, width = images.shape[2:]
    column, row = pixel_centres(width, images), pixel_centres(height, images)[:, None]

    # Move the camera, its rays and the lamp into the object's frame.
    rotation = _rotation(scene.angles)
    eye_x, eye_y, eye_z = per_image(rotation[:, :, 2] * scene.distance * FOCAL_LENGTH)
    light_x, light_y, light_z = per_image((rotation @ scene.light[:, :, None])[:, :, 0])
    ray_x, ray_y, ray_z = (
        across * column + (down * row - back * FOCAL_LENGTH)
        for across, down, back in map(per_image, rotation.unbind(1))
    )

    # The nearer root, in the form that also holds for a flat surface. A ray that misses gives NaN.
    a, b = per_image(scene.curvature)
    quadratic = a * ray_x**2 + b * ray_y**2
    linear = ray_z + 2 * a * eye_x * ray_x + 2 * b * eye_y * ray_y
    constant = eye_z + a * eye_x**2 + b * eye_y**2
    depth = 2 * constant / ((linear**2 - 4 * constant * quadratic).sqrt() - linear)
    depth = depth.where(depth > 0, 1e4).clamp(max=1e4)
    x, y = eye_x + depth * ray_x, eye_y + depth * ray_y

    normal_x, normal_y = 2 * a * x, 2 * b * y
    facing = (normal_x * light_x + normal_y * light_y + light_z) * (normal_x**2 + normal_y**2 + 1).rsqrt()
    (ambient,), (diffuse,) = per_image(scene.ambient), per_image(scene.diffuse)
    brightness = (ambient + diffuse * facing.clamp(min=0))[:, None]

    colour = scene.colour.to(images)[:, :, None, None]
    surface = colour + F.grid_sample(images - colour, torch.stack([x, y], dim=3), align_corners=False)
    on_object = (torch.maximum(x.abs(), y.abs()) <= OBJECT_EXTENT)[:, None]
    return torch.where(on_object, (surface * brightness).clamp(max=1), torch.rand_like(images))


@cache
def _curvatures(device: torch.device | None) -> Tensor:
    return torch.tensor(list(CURVATURES.values()), device=device)


def _rotation(angles: Tensor) -> Tensor:
    rotation = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    for axis, angle in enumerate(angles.unbind(1)):
        i, j = (axis + 1) % 3, (axis + 2) % 3
        turn = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
        turn[:, i, i] = turn[:, j, j] = angle.cos()
        turn[:, i, j], turn[:, j, i] = -angle.sin(), angle.sin()
        rotation = rotation @ turn
    return rotation
