"""Recognising a density: an object of scipy or scikit-learn, a function, or a table of values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from cpmlc.decision.densities.base import Density, finite_array, shares
from cpmlc.decision.densities.function import Function
from cpmlc.decision.densities.gaussian import Gaussians
from cpmlc.decision.densities.univariate import Discrete, Univariate, parameter_names
from cpmlc.errors import InputError, listing, suggestion

_FAMILIES = (stats.rv_continuous, stats.rv_discrete)
_INTEGRATING = ("genhyperbolic", "geninvgauss")


def recognised(given: Any) -> Density | Callable[..., Any]:
    """The density that an object stands for, or a plain function, whose dimension is still open."""
    if isinstance(given, Density):
        return given
    if isinstance(given, Mapping):
        return stated(given)
    owner = getattr(given, "__self__", None)
    if _from_scipy(owner) and given.__name__ in ("pdf", "pmf", "evaluate"):
        given = owner
    ancestry = {kind.__name__ for kind in type(given).__mro__}
    family = getattr(given, "dist", given)
    if isinstance(family, stats.rv_discrete) or "DiscreteDistribution" in ancestry:
        return Discrete(given)
    if isinstance(family, stats.rv_continuous) or hasattr(given, "icdf"):
        return _continuous(given)
    if "multivariate_normal_frozen" in ancestry:
        return _normal(given.mean, given.cov)
    if "multivariate_t_frozen" in ancestry:
        return _student(given.loc, given.shape, given.df)
    if isinstance(given, stats.gaussian_kde):
        return Gaussians(given.weights, given.dataset.T, [given.covariance])
    if ancestry & {"BaseMixture", "KernelDensity"}:
        return _from_scikit_learn(given)
    if callable(function := getattr(given, "pdf", given)):
        return function
    raise InputError(
        f"A {type(given).__name__} cannot serve as a density. Give a scipy.stats distribution of "
        "one variable, a multivariate normal or t, a fitted GaussianMixture, a kernel estimate or "
        "a function. A table of probabilities goes to Cells.from_masses."
    )


def stated(table: Mapping[str, Any]) -> Density:
    """The density that a ``kind`` and its parameters state, in a model file or a saved rule."""
    values = dict(table)
    kind = values.pop("kind", None)
    if not isinstance(kind, str):
        raise InputError('A density needs a kind, such as kind = "normal".')
    kind = kind.casefold()
    if kind in _KINDS:
        build, names, required = _KINDS[kind]
        _check_parameters(kind, values, names, names[:required])
        return build(**values)
    family = getattr(stats, kind, None)
    if not isinstance(family, _FAMILIES):
        known = [name for name in stats.__all__ if isinstance(getattr(stats, name), _FAMILIES)]
        advice = suggestion("normal" if kind == "gaussian" else kind, [*_KINDS, *known])
        raise InputError(f"Unknown kind of density {kind!r}.{advice}")
    names = tuple(parameter_names(family))
    _check_parameters(kind, values, names, names[: names.index("loc")])
    frozen = family(**{name: finite_array(value, name) for name, value in values.items()})
    return Discrete(frozen) if isinstance(family, stats.rv_discrete) else _continuous(frozen)


def _check_parameters(
    kind: str, values: Mapping[str, Any], names: Sequence[str], required: Sequence[str]
) -> None:
    for name in values:
        if name not in names:
            advice = suggestion(name, [*names, "prior"])
            raise InputError(f"Unknown key {name!r} for the kind {kind!r}.{advice}")
    if missing := [name for name in required if name not in values]:
        raise InputError(f"The kind {kind!r} needs {listing(missing)}.")


def _from_scipy(thing: object) -> bool:
    return type(thing).__module__.startswith("scipy.stats")


def _continuous(distribution: Any) -> Density:
    """Where scipy would integrate the density anew for every edge, we integrate it once."""
    density, family = Univariate(distribution), getattr(distribution, "dist", distribution)
    only_pdf = getattr(type(family), "_cdf", None) is stats.rv_continuous._cdf
    if not only_pdf and getattr(family, "name", None) not in _INTEGRATING:
        return density
    quartiles = np.array([density.quantile([0.25, 0.75])])
    return Function(lambda points: distribution.pdf(points[:, 0]), quartiles, density.to_json())


def _normal(mean: Any, covariance: Any) -> Gaussians:
    return Gaussians([1], [mean], [covariance])


def _student(loc: Any, shape: Any, df: Any) -> Function:
    core = _normal(loc, shape)
    centre, matrix = core.means[0], core.covariances[0]
    freedom = finite_array(df, "df")
    if freedom.ndim or freedom <= 0:
        raise InputError(f"df must be a positive number, not {df!r}.")
    values = {"loc": centre.tolist(), "shape": matrix.tolist(), "df": float(freedom)}
    box = centre[:, None] + np.outer(np.sqrt(np.diag(matrix)), [-1, 1])
    return Function(stats.multivariate_t(**values).pdf, box, {"kind": "multivariate_t"} | values)


def _listed(values: Any, probabilities: Any) -> Discrete:
    atoms, masses = finite_array(values, "values"), shares(probabilities, "probabilities")
    if atoms.shape != masses.shape or len(np.unique(atoms)) < len(atoms):
        raise InputError("values must list different numbers, one for each of the probabilities.")
    return Discrete(stats.rv_discrete(values=(atoms, masses)))


def _from_scikit_learn(model: Any) -> Density:
    if hasattr(model, "means_"):
        tied = model.covariance_type == "tied"
        return Gaussians(
            model.weights_, model.means_, [model.covariances_] if tied else model.covariances_
        )
    if not hasattr(model, "tree_"):
        raise InputError(f"The {type(model).__name__} is not fitted. Fit it to the class's points.")
    points, width = np.asarray(model.tree_.data), model.bandwidth_
    if model.kernel == "gaussian" and model.metric == "euclidean":
        weights = model.tree_.sample_weight
        return Gaussians(np.ones(len(points)) if weights is None else weights, points, [width**2])
    box = np.c_[points.min(axis=0) - width, points.max(axis=0) + width]
    return Function(lambda x: np.exp(model.score_samples(x)), box)


# For each kind of our own: how it is built, its parameters, and how many of them are required.
_KINDS: dict[str, tuple[Callable[..., Density], tuple[str, ...], int]] = {
    "normal": (_normal, ("mean", "covariance"), 2),
    "mixture": (Gaussians, ("weights", "means", "covariances"), 3),
    "discrete": (_listed, ("values", "probabilities"), 2),
    "multivariate_normal": (lambda mean, cov=1.0: _normal(mean, cov), ("mean", "cov"), 1),
    "multivariate_t": (_student, ("loc", "shape", "df"), 3),
}
