"""Results as lines of a table, and as a chart."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import Result

SCALES: dict[str, dict[str, float]] = {
    "s": {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1},
    "B": {"KiB": 2**10, "MiB": 2**20},
}
ROW = "{:52} {:>7} {:>9}  {:27} {:>5} {:>6}  {:18} {}"
HEADING = ROW.format("work", "threads", "ours", "best peer", "ratio", "target", "share", "")


def quantity(value: float, unit: str) -> str:
    scales = SCALES[unit]
    name = next((name for name, scale in scales.items() if value < 999.5 * scale), [*scales][-1])
    return f"{value / scales[name]:.3g} {name}"


def line(result: Result) -> str:
    return ROW.format(
        result.name,
        result.threads,
        quantity(result.ours, result.unit),
        f"{quantity(result.theirs, result.unit)} {result.peer}",
        f"{result.ratio:.2f}",
        f"{result.target:.2f}",
        "" if result.share is None else f"{result.share:.0%} of {result.limit}",
        "" if result.met else "missed",
    ).rstrip()


def mean_line(results: Sequence[Result], target: float) -> str:
    mean = statistics.geometric_mean(result.ratio for result in results)
    figures = f"{mean:.2f}", f"{target:.2f}", "", "" if mean <= target else "missed"
    return ROW.format("geometric mean", results[0].threads, "", "", *figures).rstrip()


def draw_survey(results: Sequence[Result], path: Path) -> None:
    """A row for each dtype, size and count of threads, with a dot for each op."""
    import matplotlib
    from matplotlib.figure import Figure

    rows: dict[str, list[Result]] = {}
    for result in results:
        threads = f"{result.threads} thread{'s' * (result.threads > 1)}"
        rows.setdefault(f"{result.name.partition(', ')[2]}, {threads}", []).append(result)
    figure = Figure(figsize=(9, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    for row, each in enumerate(rows.values()):
        ratios = [result.ratio for result in each]
        # As a picture, since thousands of dots would make the file large.
        axes.plot(ratios, [row] * len(each), "o", color="C0", ms=3, alpha=0.3, rasterized=True)
        axes.plot(statistics.geometric_mean(ratios), row, "D", color="C1", ms=5)
        axes.plot(each[0].target, row, "|", color="firebrick", ms=10)
    axes.set_xscale("log")
    ticks = [0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xlabel("tensorplug / the best peer: each op, their geometric mean, and the target")
    axes.set_yticks(range(len(rows)), list(rows), fontsize=8)
    axes.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def draw(groups: Mapping[str, Sequence[Result]], path: Path) -> None:
    """A row for each piece of work, with a dot for each ratio and a bar at the target."""
    import matplotlib
    from matplotlib.figure import Figure

    labels: list[str] = []
    dots: dict[int, list[tuple[float, int]]] = {}
    targets = set()
    for results in groups.values():
        for result in results:
            if result.name not in labels:
                labels.append(result.name)
            row = labels.index(result.name)
            dots.setdefault(result.threads, []).append((result.ratio, row))
            targets.add((result.target, row))
        labels.append("")

    figure = Figure(figsize=(9, 1 + 0.17 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.plot(*zip(*targets, strict=True), "|", color="firebrick", label="target")
    for (count, points), marker in zip(sorted(dots.items()), "oD", strict=False):
        label = f"{count} thread{'s' * (count > 1)}"
        axes.plot(*zip(*points, strict=True), marker, markersize=4, alpha=0.8, label=label)
    axes.set_xscale("log")
    ticks = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xlabel("tensorplug / the best peer (less is better)")
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set_ylim(len(labels) - 1, -1)
    axes.tick_params(which="both", length=0, labeltop=True)
    axes.grid(color="0.92")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
