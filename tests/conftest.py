import os
from pathlib import Path

import pytest
from hypothesis import settings

from cpmlc import kernels

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")
# Most tests are small, and are there for the compiled code; test_kernels.py covers the interpreter.
kernels.interpreter_seconds = 0

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def root():
    """The checkout."""
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets; tests that need it skip where it is absent."""
    folder = Path(os.environ.get("CPMLC_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "data").is_dir():
        pytest.skip("the public data sets are absent; set CPMLC_DATA to their folder")
    return folder
