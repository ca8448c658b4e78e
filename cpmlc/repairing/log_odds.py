"""The log-odds of probabilities, which are the costs of a repair by likelihood.

Without AVX-512 numpy takes logarithms one at a time, and with it their last bits differ. These are
plain arithmetic, so they compile to vector instructions and are the same on every processor.
"""

import numpy as np

from cpmlc.kernels import lean_kernel
from cpmlc.validation import FloatArray

# Probabilities are clipped this far from 0 and 1, so that no change costs infinitely much.
CLIP = 1e-9

_FRACTION_BITS = 52
_LEAST_MANTISSA = int(np.sqrt(0.5).view(np.int64))
_LOG_2 = 0.6931471805599453


def log_odds(probabilities: np.ndarray) -> FloatArray:
    """The log-odds of clipped probabilities, in a new array."""
    logits = np.array(probabilities, float, order="C")
    to_log_odds(logits.ravel())
    return logits


@lean_kernel
def to_log_odds(probabilities: FloatArray) -> None:
    """`log_odds` in place."""
    for at in range(len(probabilities)):
        probabilities[at] = _clipped_logit(probabilities[at])


@lean_kernel
def _clipped_logit(probability: float) -> float:
    """log(p / (1 − p)), to a few units in the last place.

    The odds are m 2ᵉ with m between √½ and √2, and log m = 2 artanh s for s = (m − 1) / (m + 1).
    Since s² < 0.03, ten terms of that series reach full precision.
    """
    clipped = min(max(probability, CLIP), 1 - CLIP)
    bits = np.float64(clipped / (1 - clipped)).view(np.int64)
    exponent = (bits - _LEAST_MANTISSA) >> _FRACTION_BITS
    mantissa = np.int64(bits - (exponent << _FRACTION_BITS)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    square, even, odd = s * s, 2 / 17, 2 / 19
    for power in range(13, 0, -4):  # Horner's rule on alternate terms, which can run side by side.
        even = even * (square * square) + 2 / power
        odd = odd * (square * square) + 2 / (power + 2)
    return float(np.int32(exponent) * _LOG_2 + s * (even + square * odd))
