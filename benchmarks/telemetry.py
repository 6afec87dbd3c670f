"""`whyidle analyze` on a week of 1 Hz nvidia-smi CSV from 8 GPUs, against `pandas.read_csv` alone.

python benchmarks/telemetry.py [--days N] [--rounds N] [FORM...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

GPUS = 8
MOST_RATIO, MOST_MB = 2.0, 500
# With no name, no units and the fewest fields, pandas is at its fastest.
FORMS = {
    "units": "{t}, {i}, NVIDIA H100 80GB HBM3, {u} %, {b} %, {m} MiB, 81559 MiB, {p:.2f} W, {c}, {k} MHz\n",
    "nounits": "{t}, {i}, NVIDIA H100 80GB HBM3, {u}, {b}, {m}, 81559, {p:.2f}, {c}, {k}\n",
    "narrow": "{t}, {i}, {u}, {m}, {p:.2f}\n",
}
WIDE = (
    "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], memory.total [MiB], "
    "power.draw [W], temperature.gpu, clocks.current.sm [MHz]\n"
)
NARROW = "timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"
# A child's peak memory starts from its parent's, so a small process of its own starts each command.
MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(status != 0)
"""
READ_CSV = (
    "import pandas, sys, time; t = time.perf_counter(); pandas.read_csv(sys.argv[1]); t = time.perf_counter() - t"
)


def write(path, form, days):
    """Noisy in every column and in its times, since repeats would flatter the reader. Returns the true energy."""
    random, row, joules = np.random.default_rng(0), FORMS[form].format, 0.0
    with path.open("w") as file:
        file.write(NARROW if form == "narrow" else WIDE)
        for hour in range(round(24 * days)):
            rows = 3600 * GPUS
            second, index = np.divmod(np.arange(rows), GPUS)
            late_ms = np.repeat(random.integers(0, 900, 3600), GPUS) + 3 * index
            moments = np.datetime64("2026-03-02") + (1000 * (3600 * hour + second) + late_ms).astype("m8[ms]")
            stamps = [stamp.replace("-", "/").replace("T", " ") for stamp in np.datetime_as_string(moments).tolist()]
            busy = random.integers(0, 101, rows)
            power_w = (70 + 6 * busy + 20 * random.random(rows)).round(2)
            others = (random.integers(low, high, rows).tolist() for low, high in ((500, 80_000), (30, 85), (80, 133)))
            file.writelines(
                row(t=t, i=i, u=u, b=u // 2, m=m, p=p, c=c, k=15 * k)
                for t, i, u, p, m, c, k in zip(stamps, index.tolist(), busy.tolist(), power_w.tolist(), *others)
            )
            joules += power_w.sum()
        file.flush()
        os.fsync(file.fileno())
    return joules / 3600


def measure(*command):
    done = subprocess.run([sys.executable, "-c", MEASURE, *map(str, command)], stdout=subprocess.PIPE, check=True)
    return tuple(map(float, done.stdout.split()))


def read_csv_s(path):
    """The call alone. Our own time includes starting Python, the rules and the report."""
    return float(subprocess.check_output([sys.executable, "-c", READ_CSV + "; print(t)", path]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", metavar="FORM", help=", ".join(FORMS))
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        log, report = Path(folder, "gpu.csv"), Path(folder, "report.json")
        for form in options.forms or FORMS:
            true_wh = write(log, form, options.days)
            command = (sys.executable, "-m", "whyidle", "analyze", log, "--json", report)
            rounds = [(*measure(*command), read_csv_s(log)) for _ in range(options.rounds)]
            ours_s, peak_mb, pandas_s = (pick(each) for pick, each in zip((min, max, min), zip(*rounds)))
            gpus = json.loads(report.read_text())["telemetry"]["gpus"]
            error = sum(gpu["energy_wh"] for gpu in gpus) / true_wh - 1
            met = ours_s <= MOST_RATIO * pandas_s and peak_mb < MOST_MB and abs(error) < 0.005
            missed |= not met
            print(
                f"{form:8} {sum(gpu['samples'] for gpu in gpus):,} rows, {log.stat().st_size / 1e6:.0f} MB: "
                f"whyidle {ours_s:.2f} s in {peak_mb:.0f} MB, read_csv {pandas_s:.2f} s, "
                f"ratio {ours_s / pandas_s:.2f}; energy off by {error:+.3%}. {'Met' if met else 'MISSED'}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
