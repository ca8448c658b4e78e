"""Print Tables 1 to 7, ours beside the paper's: ``python -m benchmarks.paper``."""

from benchmarks.harness import MissingDataError
from benchmarks.paper import mined, synthetic

if __name__ == "__main__":
    print(synthetic.tables(), flush=True)
    try:
        for table in mined.tables():
            print(f"\n{table}", flush=True)
    except MissingDataError as error:
        raise SystemExit(f"Tables 4 to 7 are left out: {error}") from None
