"""Pictures of solutions and repairs. Each function returns the matplotlib axes that it drew on."""

from importlib import import_module
from typing import Any

# A name loads its module on first use, so that a picture loads only what it needs.
_HOMES = {
    "plot_gaps": "repairs",
    "plot_partition": "partition",
    "plot_ranking": "repairs",
    "plot_simplex": "scores",
    "plot_solution": "solutions",
    "plot_tradeoff": "tradeoff",
    "plot_violations": "repairs",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
