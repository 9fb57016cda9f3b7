"""The charts of docs/performance.md."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.compare.core import shape_name
from bench.compare.rounds import Figures
from bench.compare.runtimes import PEER_NAMES

PEERS = {"onednn": "bare oneDNN"} | PEER_NAMES | {"triton": "Triton"}
STYLES = dict(zip(PEERS, ("C0o", "C1s", "C2^", "C4D", "C5P", "C3v"), strict=True))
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


def save(chart: Figure, path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gruve"}):
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def draw_streams(figures: Figures, path: Path) -> None:
    chart = Figure((8, 3.4), layout="constrained")
    for axes, row in zip(chart.subplots(1, 2), figures["streams"], strict=True):
        for side, label in (("ours", "gruve, over gRPC"), ("theirs", f"{row['peer']}, in-process")):
            points = row[side]["p99_ms"]
            axes.plot([*map(int, points)], [*points.values()], ".-", label=label)
        axes.axhline(row["hop_ms"], color="C3", linestyle="--", label="One hop")
        axes.set(xlabel="Streams on one core", ylabel="p99, ms", ylim=(0, 2 * row["hop_ms"]))
        axes.set_xlim(left=0)
        axes.set_title(row["model"], loc="left", fontsize="medium")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", fontsize="small")
    save(chart, path)


def draw_ratios(figures: Figures, path: Path) -> None:
    """Every comparison on one scale, wins and losses alike."""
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
    save(chart, path)
