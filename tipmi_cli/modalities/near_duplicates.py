"""Near-identical images that lie in different splits, such as a scan saved twice or neighbouring video frames.

Images are compared by the edges of a grey thumbnail. Random hyperplanes sort them so that similar ones become
neighbours (Charikar 2002), and only neighbours are compared, which keeps the work near linear.
"""

import numpy as np
from PIL import Image

GRID = 16
ORDERINGS, NEIGHBOURS, BITS = 24, 4, 32
# Handwritten digits all look alike and photographs do not, so a pair must be this many times nearer than the
# dataset's images usually are to their nearest neighbours, with the cosine distance kept within these bounds.
MARGIN = 6
ALWAYS_NEAR, NEVER_NEAR = 0.01, 0.15


def straddling_pairs(images: np.ndarray, rows: np.ndarray, splits: np.ndarray) -> list[tuple[int, int]]:
    """Positions in `rows` of near-identical pairs in different splits. `images` is uint8 [N, H, W, C]."""
    sides = np.unique(np.asarray(splits, dtype=str), return_inverse=True)[1]
    if not sides.any():
        return []
    edges = _edges(np.asarray(images), rows)
    centre, random = edges.mean(axis=0), np.random.default_rng(0)
    nearest = np.ones(len(rows), np.float32)
    candidates = []
    for _ in range(ORDERINGS):
        planes = random.standard_normal((edges.shape[1], BITS), dtype=np.float32)
        codes = np.packbits(edges @ planes > centre @ planes, axis=1).view(">u4")[:, 0]
        order = np.lexsort((random.random(len(rows)), codes))
        ordered = edges[order]
        for step in range(1, NEIGHBOURS + 1):
            pairs = np.column_stack([order[:-step], order[step:]])
            distances = 1 - np.einsum("nd,nd->n", ordered[:-step], ordered[step:])
            for ends in pairs.T:
                nearest[ends] = np.minimum(nearest[ends], distances)
            kept = (distances < NEVER_NEAR) & (sides[pairs[:, 0]] != sides[pairs[:, 1]])
            candidates.append((pairs[kept], distances[kept]))
    limit = max(ALWAYS_NEAR, np.quantile(nearest, 0.75) / MARGIN)
    near = np.sort(np.concatenate([pairs[distances < limit] for pairs, distances in candidates]), axis=1)
    return [(first, second) for first, second in np.unique(near, axis=0).tolist()]


def _edges(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """float32 [len(rows), D] of unit length, or zero for a flat image."""
    small = np.empty((len(rows), GRID, GRID), np.int16)
    for at, row in enumerate(rows):
        image = Image.fromarray(images[row, :, :, 0] if images.shape[3] == 1 else images[row])
        small[at] = np.asarray(image.convert("L").resize((GRID, GRID), Image.Resampling.BOX))
    edges = np.hstack([np.diff(small, axis=axis).reshape(len(rows), -1) for axis in (1, 2)], dtype=np.float32)
    edges /= np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1)
    return edges
