"""Penalised maximum likelihood of a linear layer under a circuit.

The log-likelihood is concave, and its gradient by a variable's logit is the variable's true value
less its marginal. L-BFGS works on parameters that are centred and scaled by the curvature at the
start, so that rare labels converge as fast as common ones.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from cpmlc.probability.circuit import Circuit
from cpmlc.validation import BoolArray, FloatArray

# The precisions of normal priors round the starting values, in rows' worth of log-likelihood.
_BIAS_RIDGE, _OWN_RIDGE, _SHARED_RIDGE = 0.5, 3.0, 300.0
_OPTIONS = {"maxiter": 80, "ftol": 1e-5}


class Layer(NamedTuple):
    """Weights of features × labels for `own` and for `shared` features, and variables' biases."""

    own: FloatArray
    shared: FloatArray
    bias: FloatArray


def log_losses(logits: FloatArray, values: BoolArray) -> FloatArray:
    """For each row, minus the log of the probability of its values, were they independent."""
    return (np.maximum(logits, 0) - values * logits + np.log1p(np.exp(-np.abs(logits)))).sum(axis=1)


def most_likely(
    circuit: Circuit,
    values: BoolArray,
    counts: FloatArray,
    start: FloatArray,
    own: FloatArray,
    shared: FloatArray,
    tied: bool = False,
) -> Layer:
    """The layer that, added to the labels' logits ``start``, makes the true values likeliest.

    Parameters
    ----------
    values
        Rows × the circuit's variables. Each row is one of its models.
    counts
        How much each row counts.
    own
        Features × rows × labels, each of which bears on its own label only.
    shared
        Rows × features, each of which bears on every label.
    tied
        All labels have the same weights and bias.
    """
    labels = start.shape[1]
    width = 1 if tied else labels
    start = np.pad(start, ((0, 0), (0, circuit.variables - labels)))

    def joined(*parts: FloatArray) -> FloatArray:
        """Sums for each label and variable, as one for each parameter."""
        return np.concatenate([(each.sum(axis=-1) if tied else each).ravel() for each in parts])

    def moments(own: FloatArray, shared: FloatArray, by_cell: FloatArray) -> FloatArray:
        of_labels = by_cell[:, :labels]
        by_own = np.einsum("frl,rl->fl", own, of_labels)
        return joined(by_own, shared.T @ of_labels, by_cell.sum(axis=0))

    def layer(parameters: FloatArray) -> Layer:
        weights, bias = np.split(parameters, [(len(own) + shared.shape[1]) * width])
        weights = np.broadcast_to(weights.reshape(-1, width), (len(weights) // width, labels))
        return Layer(weights[: len(own)], weights[len(own) :], bias + np.zeros(circuit.variables))

    marginals = circuit.marginals(start)[0]
    # The floor keeps the steps modest where the start is sure, and wrong.
    floor = np.abs(values - marginals) / 10 + 1e-12
    doubt = counts[:, None] * np.maximum(marginals * (1 - marginals), floor)
    axes = (1, 2) if tied else 1
    spread = np.broadcast_to(doubt[:, :labels], own.shape)
    centres = np.average(own, axes, spread, keepdims=True)
    own, means = own - centres, counts @ shared / counts.sum()
    shared = shared - means
    sizes = [len(own) * width, shared.shape[1] * width, 1 if tied else circuit.variables]
    ridge = np.repeat([_OWN_RIDGE, _SHARED_RIDGE, _BIAS_RIDGE], sizes)
    scale = (moments(own**2, shared**2, doubt) + ridge) ** -0.5

    def loss(scaled: FloatArray) -> tuple[float, FloatArray]:
        weights = layer(parameters := scaled * scale)
        logits = start + weights.bias
        logits[:, :labels] += np.einsum("frl,fl->rl", own, weights.own)
        if shared.size:
            logits[:, :labels] += shared @ weights.shared
        marginals, log_totals = circuit.marginals(logits)
        value = counts @ (log_losses(logits, values) + log_totals) + ridge @ parameters**2 / 2
        gradient = moments(own, shared, counts[:, None] * (marginals - values)) + ridge * parameters
        return value, gradient * scale

    found = minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=_OPTIONS)
    weights = layer(found.x * scale)
    weights.bias[:labels] -= (weights.own * centres[:, 0]).sum(axis=0) + means @ weights.shared
    return weights
