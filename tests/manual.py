"""Runs the code blocks of a page of the manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Status 1 is an answer, "no", which some examples are there to show.
SHELL_PRELUDE = 'set -e; cpmlc() { "$PYTHON" -m cpmlc "$@" || [ $? = 1 ]; }\n'


def run_page(page):
    """Run the blocks in order in the current folder, and return the names that they define."""
    shutil.copytree(ROOT / "models", "models")
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        language, code = block.groups()
        assert language in ("python", "sh", "console", "text", "toml", "json", "sql"), code
        if language == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + code, page, "exec"), names)
        elif language == "sh":
            environment = os.environ | {"PYTHON": sys.executable}
            command = ["bash", "-c", SHELL_PRELUDE + code]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, code + done.stderr
            assert "Traceback" not in done.stderr
    return names
