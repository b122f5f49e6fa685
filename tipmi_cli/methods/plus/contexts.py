"""Inputs whose marked part, a masked object or a rationale, is put in another input's context."""

import numpy as np
import torch

from tipmi_cli.methods.plus.images import context_swap, painted_out
from tipmi_cli.modalities.rationales import on_other_contexts, pieces
from tipmi_cli.modalities.values import Images, Texts, Values

BATCH, CPU = 32, torch.device("cpu")


def swapped_contexts(inputs: Values, marks: Values | None, rows: np.ndarray) -> Values:
    """Each of the `rows` in the context of the one before it."""
    if isinstance(inputs, Texts) and isinstance(marks, Texts):
        return Texts(on_other_contexts(inputs.subset(rows).texts, marks.subset(rows).texts))
    assert isinstance(inputs, Images) and isinstance(marks, Images)
    at = torch.tensor(rows)
    return Images.of_batch(context_swap(marks)(inputs.load(at, CPU), at))


def contexts(inputs: Values, marks: Values, rows: np.ndarray) -> Values:
    """The `rows` without their marked parts."""
    if isinstance(inputs, Texts) and isinstance(marks, Texts):
        parts = map(pieces, inputs.subset(rows).texts, marks.subset(rows).texts, strict=True)
        return Texts([" ".join(own[::2]) for own in parts])
    assert isinstance(inputs, Images) and isinstance(marks, Images)
    batches = ((it.load(at, CPU) for it in (inputs, marks)) for at in torch.tensor(rows).split(BATCH))
    return Images.of_batch(torch.cat([painted_out(*batch) for batch in batches]))
