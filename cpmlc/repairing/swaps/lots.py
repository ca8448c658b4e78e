"""The seeded choice that ends the tie cascade.

Every label draws a lot, and the ranking with the least sum of lot × place wins. Any ranking can
be that one. Lots come from the seed, the labels' names and the row's own ranking, so they do not
depend on the batch, or on the order of the rows or the columns.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

_STIR = np.uint32(0x9E3779B1)


def draw_lots(
    order: NDArray[np.intp],
    split: NDArray[np.intp],
    ranked: NDArray[np.intp],
    names: Sequence[str],
    seed: int,
) -> NDArray[np.int32]:
    """Rows × (columns + 1), the calibration label last. Without names, all lots are zero."""
    rows, columns = order.shape
    if not names:
        return np.zeros((rows, columns + 1), np.int32)
    texts = (f"{seed} {name}".encode(errors="replace") for name in (*names, ""))
    codes = _stirred(np.array([crc32(text) for text in texts], np.uint32))
    places = np.arange(1, columns + 1, dtype=np.uint32)
    has_rank = places <= ranked[:, None]
    salts = np.einsum("ij,ij,j->i", codes[order], has_rank, places) + split.astype(np.uint32)
    return _stirred(codes + _stirred(salts)[:, None]).view(np.int32)


def _stirred(numbers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for shift in (15, 13):
        numbers *= _STIR
        numbers ^= numbers >> shift
    return numbers
