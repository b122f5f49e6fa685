"""Context swap: each object on the surroundings of another image. The mediator, and so the soft label, is unchanged."""

from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d

from tipmi_cli.data.values import Images, blend
from tipmi_cli.methods.plus.within_class import Swap

FILL_GRID = 6


def painted_out(images: Tensor, masks: Tensor) -> Tensor:
    """The images with their objects, and a rim around them, filled by a blur of the surroundings."""
    rim = 1 + images.shape[-1] // 64
    hole = max_pool2d((masks > 0).float(), 2 * rim + 1, 1, rim)
    outside = 1 - hole
    colour, weight = (adaptive_avg_pool2d(part, FILL_GRID) for part in (images * outside, outside))
    # A cell wholly inside the object takes the mean of all the surroundings.
    mean = colour.sum((2, 3), keepdim=True) / weight.sum((2, 3), keepdim=True).clamp(min=1e-6)
    fill = interpolate((colour + 0.05 * mean) / (weight + 0.05), images.shape[-2:], mode="bilinear")
    return blend(fill, images, 255 * hole)


def context_swap(masks: Images) -> Swap:
    def swap(images: Tensor, rows: Tensor) -> Tensor:
        own = masks.load(rows, images.device)
        return blend(images, painted_out(images, own).roll(1, 0), own)

    return swap
