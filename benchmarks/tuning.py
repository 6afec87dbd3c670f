"""`tune` against an expert's fix: python benchmarks/tuning.py [--rounds N] [--budget SECONDS] [WORKLOAD...]

Each workload is tuned in a copy, and the patch is applied with git. Then the original, the hand-fixed twin and the
tuned copy take turns, with whyidle made unimportable, and the medians of the rates that they print are compared.
"""

import argparse
import ast
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import cases

PERMISSIONS = {"blocking-checkpoint": "checkpoint-rate", "small-batch": "batch-size"}
# Their hand fixes rewrite the job's own logic, or remove the stand-in for slow storage.
BEYOND_TUNE = {
    "torch_straggler.py",
    "hf_slow_collator.py",
    "torch_accumulation_logger.py",
    "keras_slow_callback.py",
    "keras_short_epochs.py",
    "jax_changing_shapes.py",
}
AUTOTUNED = {
    "tf_serial_input.py": [
        ("cycle_length=4", "cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE"),
        ("map(parse)", "map(parse, num_parallel_calls=tf.data.AUTOTUNE)"),
        ("batch(BATCH)", "batch(BATCH).prefetch(tf.data.AUTOTUNE)"),
    ],
    "tf_unbatched_map.py": [("map(engineer)", "map(engineer, num_parallel_calls=tf.data.AUTOTUNE)")],
}


def copy_of(name, folder, replacements=()):
    shutil.copytree(cases.WORKLOADS, folder)
    source = (folder / name).read_text()
    for old, new in replacements:
        source = source.replace(old, new)
    (folder / name).write_text(source)
    return folder / name


def tune(script, case, budget):
    allow = [PERMISSIONS[rule] for rule in case["rules"] if rule in PERMISSIONS]
    result = script.parent / "tuning.json"
    options = ["--budget", str(budget), "--json", result, "--patch", "fix.patch", "--allow", ",".join(allow)]
    command = [sys.executable, "-m", "whyidle", "tune", *options, "--", *cases.command(script, case)]
    subprocess.run(command, cwd=script.parent, capture_output=True, check=True)
    tuning = json.loads(result.read_text())
    if tuning["patch"]:
        subprocess.run(["git", "apply", "fix.patch"], cwd=script.parent, check=True)
    return tuning, bool(allow)


def measure(scripts, case, rounds, scratch):
    (scratch / "whyidle.py").write_text("raise ImportError('a patched script must not need whyidle')\n")
    environment = os.environ | {"PYTHONPATH": str(scratch)}
    results = {label: [] for label in scripts}
    for turn in range(rounds):
        for label, script in scripts.items():
            if label != "as is" or not turn:  # it is slow, and only gives the scale
                run = subprocess.run(cases.command(script, case), env=environment, capture_output=True, text=True)
                if run.returncode:  # an unpatched script still counts if it got as far as its result
                    print(f"{script.name}, {label}, failed:\n{run.stderr[:1000]}", flush=True)
                if label == "tuned":
                    run.check_returncode()
                results[label].append(cases.result(run.stdout))
    rates = {label: statistics.median(rate for rate, _ in runs) for label, runs in results.items()}
    original = float(results["as is"][0][1])
    return rates, all(abs(float(checksum) - original) <= 1e-6 * abs(original) for _, checksum in results["tuned"])


def code_of(script, case):
    return ast.dump(ast.parse(script.with_name(case.get("fix_file", script.name)).read_text()))


def workload(name, options, scratch):
    """Returns the share of the hand fix's rate, where that is a target, and whether all else held."""
    case = cases.CASES[name]
    tuned = copy_of(name, scratch / "tuned")
    tuning, allowed = tune(tuned, case, options.budget)
    made = "; ".join(change["summary"] for change in tuning["changes"]) or "empty patch"
    if not case["rules"] or (name in BEYOND_TUNE and not tuning["patch"]):
        print(f"{name:<30}{'':>43}{tuning['seconds']:6.0f} s  {made}", flush=True)
        return None, not tuning["patch"]
    (scratch / "hand").mkdir()
    scripts = {"as is": cases.WORKLOADS / name, "hand": cases.write_twin(name, scratch / "hand"), "tuned": tuned}
    if name in AUTOTUNED:
        scripts["autotuned"] = copy_of(name, scratch / "autotuned", AUTOTUNED[name])
    if code_of(scripts["hand"], case) == code_of(tuned, case):  # timing one program against itself gives only noise
        del scripts["hand"]
    rates, same = measure(scripts, case, options.rounds, scratch)
    rates.setdefault("hand", rates["tuned"])
    share = rates["tuned"] / rates["hand"]
    gains = [
        f"{rates[label] / rates['as is']:8.1f}×" if label in rates else " " * 9
        for label in ("autotuned", "hand", "tuned")
    ]
    checksum = "same" if same else "allowed" if allowed else "DIFFERS"
    print(f"{name:<30}{''.join(gains)}{share:7.0%}{checksum:>9}{tuning['seconds']:6.0f} s  {made}", flush=True)
    return None if name in BEYOND_TUNE else share, same or allowed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget", type=float, default=180)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    options = parser.parse_args()
    print(f"{'':<30} AUTOTUNE     hand    tuned  share checksum    took")
    outcomes = []
    for name in options.names or cases.CASES:
        with tempfile.TemporaryDirectory() as scratch:
            outcomes.append(workload(name, options, Path(scratch)))
    shares = [share for share, _ in outcomes if share] or [1.0]
    mean, reached = statistics.geometric_mean(shares), sum(share >= 0.9 for share in shares)
    met = reached == len(shares) and mean >= 1 and all(held for _, held in outcomes)
    print(f"\n{reached} of {len(shares)} reach 90% of the hand fix. Geometric mean {mean:.0%}.")
    print("Targets (each ≥ 90%, mean ≥ 100%, checksums kept, healthy jobs unpatched):", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
