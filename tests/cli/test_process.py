"""What only a real process shows: imports, signals, pipes, terminals and a full disk."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from cpmlc.cli.declarations import COMMANDS

REPAIR = [sys.executable, "-m", "cpmlc", "repair", "--rules", "r.rules", "-o", "out.csv"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "r.rules").write_text("a -> b")
    (tmp_path / "out.csv").write_text("earlier")
    (tmp_path / "s.csv").write_text("a,b\n" + "".join(f".9{n},.4\n" for n in range(200_000)))
    return tmp_path


def test_help_loads_nothing_slow():
    script = (
        "import sys; from cpmlc.cli import main\n"
        "assert main(['--help']) == main(['repair', '--help']) == 0\n"
        "slow = {'cvxpy', 'ortools', 'highspy', 'numba', 'sklearn', 'pandas', 'numpy', 'pyarrow'}\n"
        "sys.exit(', '.join(slow & set(sys.modules)) or 0)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_json(cli, command):
    run = cli(command, "--help")
    assert (run.status, "json" in run.out) == (0, True)


def test_bad_usage_is_status_2_and_one_object(cli):
    assert cli().status == 2
    run = cli("repair", "s.csv", "--objective", "best", "--json")
    assert (run.status, run.facts["status"]) == (2, "error")
    assert "--rules" in cli("repair", "s.csv").err


def test_a_fault_of_ours_shows_no_traceback(cli, monkeypatch):
    monkeypatch.delenv("CPMLC_TRACEBACK")
    monkeypatch.setattr("cpmlc.cli.commands.check.run", lambda *arguments: 1 / 0)
    run = cli("check")
    assert (run.status, run.out) == (2, "")
    assert run.err.startswith("Error: This is a fault of cpmlc: ZeroDivisionError")


def test_names_cannot_steer_the_terminal(cli):
    files = {"r.rules": "a -> b", "y.csv": "id,a,b\n\x1b[2Jx,1,0\n"}
    assert "(\\x1b[2Jx)" in cli("check", "y.csv", "--rules", "r.rules", files=files).out


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_midway_leaves_the_earlier_output(folder, name, status):
    with subprocess.Popen(
        [*REPAIR, "s.csv", "--solver", "cpsat"],
        cwd=folder,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            while child.poll() is None and not list(folder.glob(".*.part")):
                time.sleep(0.02)
            child.send_signal(getattr(signal, name))
            errors = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert (child.returncode, b"Traceback" in errors) == (status, False)
    assert (folder / "out.csv").read_text() == "earlier"
    assert name == "SIGKILL" or not list(folder.glob(".*.part"))


@posix
def test_a_full_disk_leaves_the_earlier_output(folder):
    import resource

    run = subprocess.run(
        [*REPAIR, "s.csv", "--threshold", "0.99999"],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (700_000, 700_000)),
    )
    assert run.returncode == 2
    assert "out.csv: cannot be written" in run.stderr
    assert (folder / "out.csv").read_text() == "earlier"
    assert not list(folder.glob(".*.part"))


@posix
def test_a_pipe_is_read_and_a_terminal_shows_progress(folder):
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [*REPAIR, "-", "--json"],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as child:
        os.close(terminal)
        child.stdin.write(b"a,b\n.9,.4\n")
        child.stdin.close()
        shown = b""
        with suppress(OSError):
            while piece := os.read(screen, 1 << 16):
                shown += piece
        assert child.stdout.read().startswith(b"{")
    os.close(screen)
    assert b"Repairing" in shown
    assert (folder / "out.csv").read_text() == "a,b\n1,1\n"
