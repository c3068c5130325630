"""Results as a Markdown table and a chart."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Result

HEADER = (
    "| Work | Threads | Ours, ms | Floor, ms | Peer | Peer, ms | Ratio | Target |\n"
    "|---|--:|--:|--:|---|--:|--:|--:|"
)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _missed(result: Result) -> bool:
    return result.case.target is not None and result.ratio < result.case.target


def row(result: Result) -> str:
    case = result.case
    target = "" if case.target is None else f"{case.target:.3g}×"
    cells = [case.name, str(case.threads), _figure(result.ours), _figure(result.floor)]
    compared = [case.peer_name, _figure(result.peer), f"{_figure(result.ratio)}×"]
    cells += compared if case.peer else ["none", "", ""]
    return f"| {' | '.join(cells)} | {target}{', missed' if _missed(result) else ''} |"


def chart(results: Sequence[Result], path: Path) -> None:
    """One line for each row that has a peer: the floor, our time and the peer's."""
    from matplotlib.figure import Figure

    shown = [result for result in results if result.case.peer][::-1]
    figure = Figure(figsize=(10, 1.2 + 0.24 * len(shown)), layout="constrained")
    axes = figure.subplots()
    lines = range(len(shown))
    axes.hlines(lines, [r.ours for r in shown], [r.peer for r in shown], color="0.8", zorder=1)
    axes.scatter([r.floor for r in shown], lines, marker="|", color="black", label="floor")
    axes.scatter([r.peer for r in shown], lines, color="tab:orange", label="peer")
    axes.scatter([r.ours for r in shown], lines, color="tab:blue", label="voxelops")
    names = [r.case.name + (f", {r.case.threads} threads" * (r.case.threads > 1)) for r in shown]
    axes.set_yticks(lines, names, fontsize=8)
    axes.set(xscale="log", xlabel="median time, ms", ylim=(-1, len(shown)))
    axes.grid(axis="x", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
