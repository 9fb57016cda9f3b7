"""The chart of docs/performance.md: every comparison on one scale, wins and losses alike."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.compare.core import shape_name
from bench.compare.rounds import Figures
from bench.compare.runtimes import PEER_NAMES

PEERS = {"onednn": "bare oneDNN"} | PEER_NAMES | {"triton": "Triton"}
STYLES = dict(zip(PEERS, ("C0o", "C1s", "C2^", "C4D", "C3v"), strict=True))
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100)


def draw_panel(axes: Axes, title: str, rows: dict[str, Figures]) -> None:
    for peer, label in PEERS.items():
        name = f"vs_{peer}"
        points = [(row[name], place) for place, row in enumerate(rows.values()) if name in row]
        axes.plot([x for x, _ in points], [y for _, y in points], STYLES[peer], label=label)
    axes.set(xscale="log", xlim=(TICKS[0], 1.5 * TICKS[-1]), ylim=(len(rows) - 0.5, -0.5))
    axes.set_title(title, loc="left", fontsize="medium")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvspan(TICKS[0], 1, color="C3", alpha=0.12)
    axes.grid(alpha=0.3)


def draw(figures: Figures, path: Path) -> None:
    served = {f"{row['model']}, 64 streams": row for row in figures["models_served"]} | {
        "GRU, 256 steps a message": {
            "vs_triton": figures["served_vs_triton"],
            "vs_onnxruntime": figures["served_vs_onnxruntime"],
        },
        "GRU, one step a message": {"vs_triton": figures["single_vs_triton"]},
    }
    panels = {
        "One GRU layer: size, batch, steps": {shape_name(row): row for row in figures["rows"]},
        "Published models, in-process": {
            f"{row['model']}, {row['call']}": row for row in figures["models_alone"]
        },
        "gruve over gRPC; ONNX Runtime in-process": served,
    }
    panels = {title: rows for title, rows in panels.items() if rows}
    chart = Figure((8, 7.5), layout="constrained")
    all_axes = chart.subplots(len(panels), height_ratios=[len(rows) for rows in panels.values()])
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        draw_panel(axes, title, rows)
    all_axes[0].legend(loc="lower right")
    chart.supxlabel(
        "gruve's speed over the peer's. In the shaded part, gruve loses.", size="medium"
    )
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gruve"}):
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
