"""Messages keep the parameters that they name apart from the rest of their text."""

import pickle

import pytest

import cpmlc
from cpmlc.errors import InputError, Message, parameter, within


def test_parameters_survive_joining_wrapping_and_pickling():
    remedies = Message(" or ").join([parameter("solver", "auto"), parameter("labels", ...)])
    with pytest.raises(InputError) as raised, within("solver.toml"):
        raise InputError("The label 'solver' is unknown; pass " + remedies + ".")
    error = pickle.loads(pickle.dumps(raised.value))
    opening = "In solver.toml: The label 'solver' is unknown; pass"
    assert str(error) == f"{opening} solver='auto' or labels=."
    assert error.parameters == ["solver", "labels"]
    assert (
        Message.of(error).spelled(lambda each: each.name.upper()) == f"{opening} SOLVER or LABELS."
    )


def test_an_error_names_the_parameter_at_fault():
    with pytest.raises(InputError, match=r"^time_limit must") as raised:
        cpmlc.repair([[0.9, 0.4]], "a -> b", labels=["a", "b"], time_limit=-1)
    assert raised.value.parameters == ["time_limit"]
