"""Sampled counters as terminal text: a row for each GPU, or for the GPUs and hosts that waste most."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.text import Text

from whyidle.model import units
from whyidle.report import costs
from whyidle.report.document import GpuTelemetry, Report, Telemetry
from whyidle.report.log_verdict import label, mean_utilization_pct
from whyidle.report.text import clipped, table, wrapped

_ALL_SHOWN, _SHOWN_GPUS, _SHOWN_HOSTS, _SHOWN_PROCESSES = 8, 4, 3, 4
_MOST_IN_DETAIL = 64
_SHOWN_DAYS = 7
_LEVELS = "▁▂▃▄▅▆▇█"
_SPARK = 24
_FEWEST_POINTS = 6  # fewer make no curve
_WORTH_RANKING_S = 600


def render(report: Report, width: int, details: bool) -> list[list[Text]]:
    if not (telemetry := report.telemetry) or not (gpus := telemetry.gpus):
        return []
    hosts: defaultdict[str | None, list[GpuTelemetry]] = defaultdict(list)
    for gpu in gpus:
        hosts[gpu.host].append(gpu)
    currency = report.usage.currency if report.usage and report.usage.total.money is not None else None
    lines = [Text(clipped(_heading(gpus, len(hosts)), width), "dim")]
    ranked = len(gpus) > _ALL_SHOWN or len(hosts) > 1
    shown = sorted(gpus, key=lambda gpu: _waste([gpu], currency), reverse=True) if ranked else gpus
    if len(gpus) > _ALL_SHOWN:
        shown = shown[: _MOST_IN_DETAIL if details else _SHOWN_GPUS]
    rows = [(label(gpu, len(hosts) > 1), [gpu]) for gpu in shown]
    groups = [(f"Idlest {len(shown)} GPUs" if len(shown) < len(gpus) else "", rows)]
    if 1 < len(hosts) < len(gpus):
        worst = sorted(hosts.items(), key=lambda pair: _waste(pair[1], currency), reverse=True)
        worst = worst[: _MOST_IN_DETAIL if details else _SHOWN_HOSTS]
        title = f"Idlest {len(worst)} hosts" if len(worst) < len(hosts) else "Hosts"
        groups.append((title, [(host or "unnamed", own) for host, own in worst]))
    lines += _table(groups, currency, width)
    return [lines + _calendar(telemetry, width, details), _processes(gpus, len(hosts) > 1, width, details)]


def _waste(gpus: list[GpuTelemetry], currency: str | None) -> tuple[float, float]:
    mean = mean_utilization_pct(gpus)
    return sum((gpu.idle_cost if currency else gpu.idle_s) or 0 for gpu in gpus), -(101 if mean is None else mean)


def _heading(gpus: list[GpuTelemetry], hosts: int) -> str:
    names = Counter(gpu.name or "GPU" for gpu in gpus)
    if len(names) > 2:
        what = f"{len(gpus):,} GPUs of {len(names)} models"
    else:
        what = " and ".join(name if len(gpus) == 1 else f"{count:,} × {name}" for name, count in names.most_common())
    parts = [what + f" on {hosts:,} hosts" * (hosts > 1)] * (set(names) != {"GPU"} or len(gpus) > 1)
    if duration_s := max(gpu.duration_s or 0 for gpu in gpus):
        parts.append(costs.period(duration_s))
    if samples := max(gpu.samples for gpu in gpus):
        parts.append(units.counted(samples, "sample"))
    return ", ".join(parts) or "1 GPU"


def _table(
    groups: list[tuple[str, list[tuple[str, list[GpuTelemetry]]]]], currency: str | None, width: int
) -> list[Text]:
    every = [_cells(gpus, currency) for _, rows in groups for _, gpus in rows]
    columns = [column for column in every[0] if any(cells[column] for cells in every)]
    if not columns:
        return []
    if "idle" in columns:  # a long log is about waste, and the row must fit
        columns = [column for column in columns if column != "temp"]
    cells, lines = iter(every), []
    for number, (title, rows) in enumerate(groups):
        lines.append((True, [title, *(column * (number == 0) for column in columns)]))
        lines += [
            (False, [name, *(own[column] or "-" * (column != "over time") for column in columns)])
            for (name, _), own in zip(rows, cells)
        ]
    return table(lines, width)


def _cells(gpus: list[GpuTelemetry], currency: str | None) -> dict[str, str]:
    mean, one = mean_utilization_pct(gpus), gpus[0] if len(gpus) == 1 else None
    watts = [gpu.mean_power_w for gpu in gpus if gpu.mean_power_w is not None]
    timed = [gpu for gpu in gpus if gpu.idle_s is not None and (gpu.duration_s or 0) >= _WORTH_RANKING_S]
    memory = ""
    if one and one.peak_memory_mib is not None:
        total = one.memory_total_mib
        memory = (
            f"{one.peak_memory_mib / 1024:.1f}/{total / 1024:.0f} GiB" if total else units.memory(one.peak_memory_mib)
        )
    return {
        "over time": _spark(_course(gpus)),
        "busy": "" if mean is None else units.percent(mean / 100),
        "memory": memory,
        "power": f"{sum(watts):,.0f} W" if len(watts) == len(gpus) else "",
        "temp": f"{one.peak_temperature_c:.0f} °C" if one and one.peak_temperature_c is not None else "",
        "idle": units.duration(sum(gpu.idle_s or 0 for gpu in timed) * 1e9).replace("0 µs", "0 s") if timed else "",
        "wasted": costs.money(sum(gpu.idle_cost or 0 for gpu in timed), currency) if timed and currency else "",
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _course(gpus: list[GpuTelemetry]) -> list[float | None]:
    histories = [gpu.history.utilization_pct for gpu in gpus if gpu.history and gpu.history.utilization_pct]
    if len({len(history) for history in histories}) != 1 or len(histories[0]) < _FEWEST_POINTS:
        return []
    points = [_mean(column) for column in zip(*histories)]
    count = min(len(points), _SPARK * 2 // 3)
    return [_mean(points[len(points) * n // count : len(points) * (n + 1) // count]) for n in range(count)]


def _spark(values: Sequence[float | None]) -> str:
    top = len(_LEVELS) - 1
    return "".join(" " if pct is None else _LEVELS[min(max(round(pct / 100 * top), 0), top)] for pct in values)


def _calendar(telemetry: Telemetry, width: int, details: bool) -> list[Text]:
    lines = []
    if known := [(pct, hour) for hour, pct in enumerate(telemetry.utilization_by_hour_pct or []) if pct is not None]:
        (low, low_hour), (high, high_hour) = min(known), max(known)
        span = f"{low:.0f}% at {low_hour}:00, {high:.0f}% at {high_hour}:00" if high - low >= 5 else "even"
        lines.append(f"By hour  0 {_spark(telemetry.utilization_by_hour_pct or [])} 23  {span}")
    if len(days := telemetry.days) > 1:
        room = max(width - 48, _SHOWN_DAYS)
        worst, best = (pick(days, key=lambda day: day.mean_utilization_pct) for pick in (min, max))
        span = ", ".join(f"{day.mean_utilization_pct:.0f}% on {day.date[5:]}" for day in (worst, best))
        span = span if best.mean_utilization_pct - worst.mean_utilization_pct >= 5 else "even"
        lines.append(
            f"By day   {days[-room:][0].date[5:]} {_spark([day.mean_utilization_pct for day in days[-room:]])}  {span}"
        )
        if details:
            lines += [
                f"  {day.date}  {day.mean_utilization_pct:3.0f}% of {units.figure(day.gpu_hours)} GPU-hours"
                for day in days
            ]
    return [Text(clipped(line, width)) for line in lines]


def _processes(gpus: list[GpuTelemetry], with_host: bool, width: int, details: bool) -> list[Text]:
    """Only where there is room, or little else to show."""
    found = [(gpu, process) for gpu in gpus for process in gpu.processes]
    if not found or (not details and (len(gpus) > _SHOWN_GPUS or any(gpu.idle_s is not None for gpu in gpus))):
        return []
    shown = found[: _MOST_IN_DETAIL if details else _SHOWN_PROCESSES]
    rows = [
        [
            (process.name or "?").replace("\\", "/").rpartition("/")[2],
            str(process.pid),
            label(gpu, with_host) if len(gpus) > 1 else "",
            "" if process.mean_utilization_pct is None else units.percent(process.mean_utilization_pct / 100),
            "" if process.peak_memory_mib is None else units.memory(process.peak_memory_mib),
        ]
        for gpu, process in shown
    ]
    heads = ["Process", "pid", "on", "busy", "memory"]
    kept = [n for n in range(len(heads)) if any(row[n] for row in rows)]
    lines = table([(row is heads, [row[n] or "-" for n in kept]) for row in (heads, *rows)], width)
    return lines + (
        wrapped("and more; see --details", width, style="dim") if len(shown) < len(found) and not details else []
    )
