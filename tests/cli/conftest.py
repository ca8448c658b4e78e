import json
from pathlib import Path
from typing import NamedTuple

import pytest

from cpmlc.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def facts(self):
        """The one object that --json prints."""
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process and in an empty folder, after writing any ``files``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CPMLC_TRACEBACK", "1")

    def run(*arguments, files=None):
        for name, content in (files or {}).items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """Make every table of more than a few rows come in several chunks."""
    monkeypatch.setattr("cpmlc.files.tables.delimited._BLOCK_CHARACTERS", 200)
    monkeypatch.setattr("cpmlc.files.tables.delimited._BLOCK_CHARACTERS_PER_COLUMN", 1)
    monkeypatch.setattr("cpmlc.files.tables.table.TableFile.chunk_rows", 17)


@pytest.fixture(autouse=True)
def interpreted_kernels(monkeypatch):
    """Small tables need no compiler, here as for users."""
    monkeypatch.setattr("cpmlc.kernels.interpreter_seconds", float("inf"))
