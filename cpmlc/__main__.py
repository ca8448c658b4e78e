"""``python -m cpmlc``."""

import sys

from cpmlc.cli import main

if __name__ == "__main__":
    sys.exit(main())
