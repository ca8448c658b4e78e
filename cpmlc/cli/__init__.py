"""The command line. `declarations` has each command's flags, and `commands` its work."""

import gc
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if arguments is not None:
        return _run(list(arguments))
    # In a process of its own, a fifth of a short run would go into collecting garbage among the
    # modules: while they load, and again at exit.
    gc.set_threshold(100_000)
    try:
        return _run(sys.argv[1:])
    finally:
        gc.freeze()


def _run(arguments: list[str]) -> int:
    try:
        from cpmlc.cli.app import run

        return run(arguments)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
