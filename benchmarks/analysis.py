"""`analyze` against its peers, and against size: python benchmarks/analysis.py --peers PYTHON [PART...]

PYTHON is that of an environment with HolisticTraceAnalysis, xprof and nsys-ai. Every command starts cold, in a folder
with no cache. Memory is the peak over the command's processes together, with shared pages counted once.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import tiling

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import cases
import simulator

TRACES = cases.SHARED / "traces"
SOURCE = TRACES / "kineto" / "a100_training.json.gz"
WHYIDLE = [sys.executable, "-m", "whyidle"]
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
traces = TraceAnalysis(trace_dir=sys.argv[1])
traces.get_temporal_breakdown(visualize=False)
traces.get_idle_time_breakdown(ranks=list(traces.t.traces), visualize=False)
"""
XPROF = """
import sys
from xprof.convert import raw_to_tool_data
assert raw_to_tool_data.xspace_to_tool_data([sys.argv[1]], "overview_page", {})[0]
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cores: float
    parent_megabytes: float

    def __str__(self):
        return f"{self.seconds:6.2f} s {self.megabytes:6.0f} MB {self.cores:5.2f} cores"


def once(command, watch_memory):
    """Reading memory slows a command down, so a quick one is timed in runs of its own."""
    began, used, peak, parent_peak = time.perf_counter(), sum(psutil.Process().cpu_times()[2:4]), 0, 0
    home = tempfile.TemporaryDirectory()  # a peer keeps its state in the working folder
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=home.name)
    while watch_memory and process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
            parent_peak = max(parent_peak, process.memory_info().rss)
        time.sleep(max((time.perf_counter() - began) / 100, 0.01))
    if process.wait():
        raise SystemExit(f"Failed: {command}")
    seconds = time.perf_counter() - began
    home.cleanup()
    return Cost(seconds, peak / 1e6, (sum(psutil.Process().cpu_times()[2:4]) - used) / seconds, parent_peak / 1e6)


def cost(label, command, rounds=1, tidy=lambda: None):
    result = once(command, True)
    if rounds > 1:
        timed = sorted(tidy() or once(command, False) for _ in range(rounds))[rounds // 2]
        result = result._replace(seconds=timed.seconds, cores=timed.cores)
    tidy()
    print(f"  {label:<34}{result}", flush=True)
    return result


def check(text, value, least=0.0, most=float("inf")):
    met, target = least <= value <= most, f"{least:g} or more" if least else f"{most:g} or less"
    print(f"  {text}: {value:.3g} (target {target}){'' if met else '  MISSED'}")
    return met


def kineto(folder, peers):
    trace = tiling.kineto(SOURCE, folder / "trace.json", 240)
    ours = cost(f"whyidle, {trace.stat().st_size / 1e6:.0f} MB", [*WHYIDLE, "analyze", trace], 5)
    bare = cost("json.load", [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", trace], 3)
    yield check("Times as fast as json.load", bare.seconds / ours.seconds, least=2)
    if peers:
        hta = cost("Holistic Trace Analysis", [peers, "-c", HTA, folder], 3)
        yield check("Times as fast as HTA", hta.seconds / ours.seconds, least=20)
        yield check("Share of HTA's memory", ours.megabytes / hta.megabytes, most=0.2)


def scale(folder, _):
    small, large = (tiling.kineto(SOURCE, folder / f"{size}.json", size) for size in (209, 2090))
    costs = [
        cost(f"whyidle, {each.stat().st_size / 1e6:.0f} MB", [*WHYIDLE, "analyze", each], 3) for each in (small, large)
    ]
    yield check("Time for ten times the events", costs[1].seconds / costs[0].seconds, most=12)
    yield check("MB for 2 GB", costs[1].megabytes, most=1000)
    yield check("Share of the cores used", costs[1].cores / len(psutil.Process().cpu_affinity()), least=0.7)


def against(trace, name, command):
    """A peer may index the file or cache beside it, so each of its runs gets a new copy. Its waiting is not counted."""
    copy = trace.parent / "peer" / trace.name

    def tidy():
        shutil.rmtree(copy.parent, ignore_errors=True)
        copy.parent.mkdir()
        shutil.copy(trace, copy)

    ours = cost(f"whyidle, {trace.stat().st_size / 1e6:.0f} MB", [*WHYIDLE, "analyze", trace], 3)
    if command[0]:
        tidy()
        theirs = cost(name, [*command, copy], 3, tidy)
        yield check(f"Times as fast as {name}", theirs.seconds * min(theirs.cores, 1) / ours.seconds, least=1)


def xplane(folder, peers):
    trace = tiling.xplane(TRACES / "xplane" / "tensorflow_multi_worker.xplane.pb", folder / "host.xplane.pb", 40)
    yield from against(trace, "xprof", [peers, "-c", XPROF])


def sqlite(folder, peers):
    trace = tiling.sqlite(TRACES / "nsys" / "h100_2gpu.sqlite", folder / "report.sqlite", 50)
    yield from against(trace, "nsys-ai diagnose", [peers, "-m", "nsys_ai", "diagnose"])


def start(*_):
    def seconds(*words):
        return statistics.median(once([*WHYIDLE, *words], False).seconds for _ in range(9))

    yield check("Seconds for --help", seconds("--help"), most=0.15)
    yield check("Seconds for a 1 MB trace", seconds("analyze", TRACES / "kineto" / "h100_bert_small.json.gz"), most=1)


def ranks(folder, _):
    job = simulator.Job(
        steps=10, kernels=200, kernel_us=100, ranks=1024, all_reduce_us=600, last_rank={"input_us": 29_000}
    )
    traces, report = simulator.write(job, folder / "ranks"), folder / "report.json"
    ours = cost("whyidle, 1,024 ranks", [*WHYIDLE, "analyze", traces, "--json", report])
    found = json.loads(report.read_text())["findings"][0]
    print(f"  {found['title']}. {found['evidence']}")
    yield "Rank 1023" in found["title"] and "waiting for data" in found["evidence"]
    yield check("MB of the coordinator", ours.parent_megabytes, most=1000)


def main():
    parts = {part.__name__: part for part in (kineto, scale, xplane, sqlite, start, ranks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    options = parser.parse_args()
    if not TRACES.is_dir():
        raise SystemExit(f"The public traces that are tiled are absent from {TRACES}.")
    met = []
    for name in options.parts or parts:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            met += parts[name](Path(scratch), options.peers)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
