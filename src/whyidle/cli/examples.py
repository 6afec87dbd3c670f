"""The examples at the end of each command's help."""

from __future__ import annotations

# A command line without its first word, and what it does.
BY_COMMAND = {
    "run": {
        "run train.py --epochs 3": "to its end",
        "run --seconds 30 -m pkg.train": "stop early",
        "run -- torchrun --nproc-per-node=8 train.py": "any command line",
        "run --out before --html r.html train.py": "keep it to compare",
    },
    "tune": {
        "tune train.py --epochs 90": "print a patch and its gain",
        "tune --apply --budget 600 train.py": "also edit the files",
        "tune --allow batch-size,precision train.py": "results may change",
    },
    "analyze": {
        "analyze logs/": "every rank's trace in it",
        "analyze trace.json --html report.html": "a page to share",
        "analyze logs/ --perfetto ledger.json.gz": "for ui.perfetto.dev",
        "analyze gpus.csv --price-per-hour 2.5": "what idle GPUs cost",
    },
    "compare": {
        "compare before/ after/": "the speed-up, and why",
        "compare --fail-slower 5 main.json pr.json": "a gate for CI",
        "compare a.json b.json --markdown -": "for a pull request",
    },
    "top": {
        "top": "the live view; q quits",
        "top --once --json -": "one snapshot, for a script",
        "top --record gpus.log --seconds 600": "log, then report",
        "top --serve 9835": "metrics for Prometheus",
    },
    "doctor": {
        "doctor": "examine this environment",
        "doctor --python .venv --framework torch": "or another",
        "doctor --save-facts facts.json": "to attach to a bug report",
    },
    "placement": {
        "placement train.py": "watch a few steps' ops",
        "placement --fail-on-findings -m pkg.train": "a gate for CI",
    },
    "explain": {"explain": "list the rules", "explain input-starved": "its meaning and its fixes"},
    "demo": {"demo": "with what is installed", "demo --framework torch --html demo.html": "and a page"},
    "completion": {
        "completion bash": 'in ~/.bashrc: eval "$(whyidle completion bash)"',
        "completion zsh": 'in ~/.zshrc: eval "$(whyidle completion zsh)"',
        "completion fish": "in config.fish: whyidle completion fish | source",
    },
}


def epilog(command: str) -> str:
    examples = BY_COMMAND[command]
    width = max(map(len, examples))
    return "\n".join(["examples:", *(f"  whyidle {line:<{width}}  {effect}" for line, effect in examples.items())])
