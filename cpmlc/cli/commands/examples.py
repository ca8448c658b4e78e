"""The commands that give a newcomer something to start from."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cpmlc.cli.options import Names, argument
from cpmlc.cli.report import Report


def models(
    names: Annotated[
        Names, argument("The files to print or copy; by default all.", "NAME...")
    ] = None,
    copy: Annotated[
        Path | None, Option("--copy", "-o", help="Copy them into a folder.", metavar="FOLDER")
    ] = None,
) -> Report:
    """List the ready model and rule files, print some, or copy them out."""
    from cpmlc.cli.models import run

    return run(names or [], copy)


def demo(
    folder: Annotated[Path, argument("Where the files go.", "FOLDER")] = Path("cpmlc-demo"),
) -> Report:
    """Run both jobs on the first paper's example and on handwritten digits."""
    from cpmlc.cli.demo import run

    return run(folder)
