"""The processor time of a finished study that is run again, with its record and without.

uv run python benchmarks/finished_study.py [STUDY [FOLDER]]
"""

import sys
from pathlib import Path

from measuring import psc


def main(study: str = "quick", folder: str = "runs/quick") -> None:
    words = "run", study, "-o", folder
    record = Path(folder, "finished.json")
    if not record.exists():
        psc(*words)
    record.unlink()
    slow = psc(*words).processor_seconds  # This writes the record again.
    fast = psc(*words).processor_seconds
    print(f"{slow:.1f} s without the record, and {fast:.1f} s with it: {slow / fast:.0f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
