"""What all pictures share: axes, colours and safe text."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from cpmlc.errors import InputError

INK = "#333333"

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#F0E442", "#E69F00"]
_LONGEST_NAME = 22
_LONGEST_TEXT = 48


def axes(ax: Axes | None, size: tuple[float, float] = (7.0, 4.4)) -> Axes:
    """The given axes, or those of a new figure."""
    return plt.subplots(figsize=size, layout="compressed")[1] if ax is None else ax


def expected(wanted: str, given: object) -> InputError:
    """The error for something that a picture cannot draw."""
    return InputError(f"Expected {wanted}, not a {type(given).__name__}.")


def text(name: object) -> str:
    """A rule, a constraint or a lone name as matplotlib should show it."""
    return texts([name], _LONGEST_TEXT)[0]


def texts(names: Iterable[object], longest: int = _LONGEST_NAME) -> list[str]:
    """Users' names as matplotlib should show them: short, still distinct, and never as formulas.

    The middle of a long name goes first, since paths of a taxonomy differ at their ends.
    """
    wholes = [str(name) for name in names]

    def cut(head: int) -> list[str]:
        tail = longest - 1 - head
        return [x if len(x) <= longest else f"{x[:head]}…{x[len(x) - tail :]}" for x in wholes]

    shorts = max(map(cut, (longest // 3, 0, longest - 1)), key=lambda each: len(set(each)))
    uses = Counter(shorts)
    shorts = [f"{x} #{at}" if uses[x] > 1 else x for at, x in enumerate(shorts)]
    return [short.replace("$", r"\$") for short in shorts]


def colour(position: int) -> np.ndarray:
    """The colour of the class at a position, as red, green and blue."""
    if position < len(_COLOURS):
        return np.array(to_rgb(_COLOURS[position]))
    return np.array(colormaps["tab20b"](position * 7 % 20)[:3])
