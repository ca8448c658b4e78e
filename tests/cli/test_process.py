"""The program as a process: imports, signals, pipes, terminals and a full disk."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from cpmlc import RuleSet
from cpmlc.cli.commands import repair
from cpmlc.cli.declarations import COMMANDS
from cpmlc.cli.inputs import open_labels
from cpmlc.cli.options import TableOptions

PROGRAM = [sys.executable, "-m", "cpmlc"]
REPAIR = ["repair", "--rules", "r.rules", "-o", "out.csv"]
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


@pytest.mark.parametrize("label", ["time_limit", "min_support", "logits=True", "groups="])
def test_a_label_is_never_taken_for_a_parameter(cli, label):
    files = {"r.rules": f'a -> "{label}"', "s.csv": "a,b\n.9,.4\n"}
    error = cli(*REPAIR, "s.csv", files=files).err
    assert f"names {label!r}, which is not a column" in error
    assert error.endswith("add --derive.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("repair s.csv --rules r.rules --time-limit -1", "--time-limit must be the seconds"),
        ("repair s.csv --rules r.rules --seed -1", "--seed must be a whole number"),
        ("repair s.csv --rules r.rules --jobs 0", "--jobs must be a whole number"),
        ("repair s.csv --rules r.rules --weights -1", "--weights must be finite"),
        ("mine y.csv --min-support 60", "--min-support must be a fraction"),
    ],
)
def test_messages_name_flags_in_place_of_parameters(cli, arguments, message):
    files = {"r.rules": "a -> b", "s.csv": "a,b\n.9,.4\n", "y.csv": "a,b\n1,0\n"}
    assert cli(*arguments.split(), files=files).err.startswith(f"Error: {message}")


def test_names_cannot_steer_the_terminal(cli):
    files = {"r.rules": "a -> b", "y.csv": "id,a,b\n\x1b[2Jx,1,0\n"}
    assert "(\\x1b[2Jx)" in cli("check", "y.csv", "--rules", "r.rules", files=files).out


@pytest.fixture
def midway(cli, small_chunks, monkeypatch):
    """Repair a table of several blocks, and call a function once the first one is written."""
    files = {"r.rules": "a -> b", "s.csv": "a,b\n" + ".9,.4\n" * 100, "out.csv": "earlier"}

    def run(event):
        def work(command, job, block, fixed, repair_block=repair._repair_block):
            if block.start:
                assert list(Path().glob(".*.part"))
                event()
            return repair_block(command, job, block, fixed)

        monkeypatch.setattr(repair, "_repair_block", work)
        done = cli(*REPAIR, "s.csv", files=files)
        assert {path.name: path.read_text() for path in Path().iterdir()} == files
        return done

    return run


@pytest.fixture
def unhandled():
    """Give a signal its default action for one test, whatever the test runner inherited."""
    earlier = {}

    def reset(name):
        number = getattr(signal, name)
        earlier[number] = signal.signal(number, signal.SIG_DFL)
        return number

    yield reset
    for number, handler in earlier.items():
        signal.signal(number, handler)


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGUSR1"])
def test_a_signal_midway_leaves_the_earlier_output(midway, unhandled, name):
    number = unhandled(name)
    assert midway(lambda: signal.raise_signal(number)).status == 128 + number
    assert signal.getsignal(number) == signal.SIG_DFL


@posix
def test_a_second_hang_up_does_not_cut_the_unwinding_short(midway, unhandled):
    number, unwound = unhandled("SIGHUP"), []

    def hang_up():
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            unwound.append(True)

    assert (midway(hang_up).status, unwound) == (129, [True])


@posix
def test_a_swallowed_signal_is_repeated(midway, unhandled, monkeypatch):
    monkeypatch.setattr("cpmlc.cli.app._SECONDS_TO_UNWIND", 0.05)
    number = unhandled("SIGINT")

    def swallow():
        with suppress(BaseException):
            signal.raise_signal(number)
        for _ in range(6000):
            time.sleep(0.01)
        pytest.fail("The signal did not come again.")

    assert midway(swallow).status == 130


@posix
def test_no_signal_is_lost_while_a_table_is_parsed(tmp_path):
    """Arrow's read_csv installs a handler of its own, which loses about one in twenty."""
    path, received = tmp_path / "s.csv", []
    path.write_text("a,b\n" + ".9,.4\n" * 3000)
    table = open_labels(path, TableOptions(), RuleSet()).table
    earlier = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    try:
        for sent in range(1, 201):
            sender = threading.Timer(sent % 20 * 1e-4, os.kill, [os.getpid(), signal.SIGINT])
            sender.start()
            while sender.is_alive():
                list(table.chunks())
            deadline = time.monotonic() + 10
            while len(received) < sent and time.monotonic() < deadline:
                time.sleep(0.001)
            assert len(received) == sent
    finally:
        signal.signal(signal.SIGINT, earlier)


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_process_ends_on_a_signal_during_a_long_repair(folder, name, status):
    with subprocess.Popen(
        [*PROGRAM, *REPAIR, "s.csv", "--solver", "cpsat"],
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


def test_a_full_disk_leaves_the_earlier_output(midway):
    def fill():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = midway(fill)
    assert run.status == 2
    assert "out.csv: cannot be written" in run.err


@posix
def test_a_reader_that_stops_ends_the_command_quietly(folder):
    command = [*PROGRAM, *REPAIR, "s.csv", "--threshold", "0.99999", "-o", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **pipes) as child:
        assert child.stdout.readline() == b"a,b\n"
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


@posix
def test_a_pipe_is_read_and_a_terminal_shows_progress(folder):
    screen, terminal = os.openpty()
    with subprocess.Popen(
        [*PROGRAM, *REPAIR, "-", "--json"],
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


def test_an_encoding_holds_for_every_file_of_a_command(cli):
    files = {"r.rules": "кот -> зверь", "s.csv": "кот,зверь\n.9,.4\n"}
    files = {name: text.encode("cp1251") for name, text in files.items()}
    assert cli(*REPAIR, "s.csv", "--encoding", "cp1251", files=files).status == 0
    assert Path("out.csv").read_text("utf-8") == "кот,зверь\n1,1\n"
    failed = cli(*REPAIR, "s.csv", "--fixed", "кот")
    assert (failed.status, failed.out, "--encoding" in failed.err) == (2, "", True)
