"""How often `compare` fails a job against itself: python benchmarks/false_alarms.py [--pairs N] [WORKLOAD]"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import cases

WHYIDLE = [sys.executable, "-m", "whyidle"]
PERCENTAGES = (0, 5, 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="record into this folder, or reuse the runs in it")
    parser.add_argument("name", nargs="?", default="torch_healthy.py", metavar="WORKLOAD")
    options = parser.parse_args()
    alarms = dict.fromkeys(PERCENTAGES, 0)
    with tempfile.TemporaryDirectory() as scratch:
        for pair in range(options.pairs):
            runs = [Path(options.keep or scratch, f"{pair}-{side}") for side in ("before", "after")]
            for run in (run for run in runs if not run.exists()):
                job = cases.command(cases.WORKLOADS / options.name, cases.CASES[options.name])
                subprocess.run([*WHYIDLE, "run", "--out", run, *job], capture_output=True, check=True)
            for percent in PERCENTAGES:
                gate = [*WHYIDLE, "compare", "--fail-slower", str(percent), *(run / "report.json" for run in runs)]
                done = subprocess.run(gate, capture_output=True, text=True)
                assert done.returncode in (0, 1), done.stderr
                alarms[percent] += done.returncode
            print(done.stdout.partition("\n")[0], flush=True)
    for percent, count in alarms.items():
        print(f"--fail-slower {percent}: {count} false alarms in {options.pairs} pairs")
    met = max(alarms.values()) <= options.pairs / 20
    print("Target (at most 1 in 20):", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
