"""Measures gruve beside its peers, and prints the tables of docs/performance.md."""

import argparse
import json
import tempfile
from pathlib import Path

from bench.compare import (
    audio,
    chart,
    core,
    kinds,
    layers,
    models,
    precision,
    python,
    serve,
    stores,
    streams,
    tenants,
    web,
)
from bench.compare.rounds import Figures

PARTS = {
    "streams": streams,
    "core": core,
    "layers": layers,
    "models": models,
    "serve": serve,
    "kinds": kinds,
    "audio": audio,
    "python": python,
    "web": web,
    "precision": precision,
    "stores": stores,
    "tenants": tenants,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="PART",
        help=f"{', '.join(PARTS)}; all by default. SIZE,BATCH,STEPS replaces the shapes of core",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="draw the parts' charts")
    arguments = parser.parse_intermixed_args()
    arguments.shapes = [word for word in arguments.words if "," in word]
    named = [word for word in arguments.words if "," not in word]
    arguments.parts = list(dict.fromkeys(named or (["core"] if arguments.shapes else PARTS)))
    if unknown := [part for part in named if part not in PARTS]:
        parser.error(f'unknown part "{unknown[0]}", expected: {", ".join(PARTS)}')
    if arguments.shapes and "core" not in arguments.parts:
        parser.error("only core takes shapes")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    figures: Figures = {}
    for part in arguments.parts:
        shapes = arguments.shapes if part == "core" else []
        with tempfile.TemporaryDirectory() as folder:
            report = PARTS[part].measure(Path(folder), arguments.rounds, *shapes)
        figures |= report.figures
        if not arguments.json:
            print(f"## {part}\n\n{report.text}\n", flush=True)
    if arguments.json:
        print(json.dumps(figures))
    if arguments.charts and "streams" in arguments.parts:
        chart.draw_streams(figures, arguments.charts / "streams.svg")
    if arguments.charts and {"core", "models", "serve"} <= set(arguments.parts):
        chart.draw_ratios(figures, arguments.charts / "performance.svg")


main()
