"""Published models, in-process and served, beside ONNX Runtime, OpenVINO and tract."""

import sys
from pathlib import Path

import gruve
from bench.compare import runtimes, scaling
from bench.compare.programs import link_model, serve_command, started
from bench.compare.rounds import (
    LAST_CORE,
    OTHER_CORES,
    Figures,
    Report,
    medians,
    number,
    on_cores,
    ratio,
    table,
)
from bench.compare.samples import Arrays, Case, published_cases

SESSIONS = 64


def workloads(case: Case) -> dict[str, Arrays]:
    """The inputs that ONNX Runtime can take in one call."""
    if not case.time_axes:
        return {"whole input": case.inputs}
    frame = {"one frame": case.one_frame()}
    ports = runtimes.OnnxRuntime(case.model, case.one_frame()).session.get_inputs()
    fixed = any(port.shape[case.time_axes[port.name]] == 1 for port in ports[:1])
    return frame if fixed else frame | {"whole input": case.inputs}


def time_alone(case: Case, inputs: Arrays, folder: Path, rounds: int) -> Figures:
    with on_cores(LAST_CORE):
        onnxruntime = runtimes.OnnxRuntime(case.model, inputs)
        peers: dict[str, runtimes.Runtime] = {"onnxruntime": onnxruntime}
        for name, peer in (("openvino", runtimes.OpenVino), ("tract", runtimes.Tract)):
            try:
                peers[name] = peer(case.model, onnxruntime.inputs)
            except Exception as error:  # Each runtime has exceptions of its own.
                print(f"{name} cannot run {case.name}: {error}", file=sys.stderr)
        with runtimes.gruve(case.model, onnxruntime.inputs, folder) as ours:
            return runtimes.compare(ours, peers, case.tolerance, rounds)


def time_served(case: Case, folder: Path, rounds: int) -> Figures:
    peer = runtimes.OnnxRuntime(case.model, case.one_frame())
    models = link_model(case.model.parent, folder)

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            theirs = 1e6 / peer.microseconds(0.5)
        in_process = 1e6 * SESSIONS / steps.microseconds(1)
        with on_cores(OTHER_CORES):
            load = server.load(case.name, 1, sessions=SESSIONS, per_message=SESSIONS // 2)
        ours = load["steps_per_second"]
        return {
            "frames": ours,
            "onnxruntime_frames": theirs,
            "vs_onnxruntime": ours / theirs,
            "vs_in_process": ours / in_process,
        }

    options = ("--stream", "--rows", str(SESSIONS))
    with (
        started(serve_command(models), LAST_CORE) as server,
        runtimes.gruve(case.model, case.inputs, folder, *options, cores=LAST_CORE) as steps,
    ):
        outputs = server.stream(case.name, case.one_frame(), folder)
        runtimes.check_agree(outputs, peer.outputs, case.tolerance)
        return medians(rounds, measure_round)


def time_requests(case: Case, folder: Path, rounds: int) -> Figures:
    """Whole requests from Python, one at a time, so each includes its round trip."""
    peer = runtimes.OnnxRuntime(case.model, case.inputs)

    def measure_round() -> Figures:
        with on_cores(LAST_CORE):
            theirs = peer.microseconds(0.5)
        ours = runtimes.time_calls(lambda: client.infer(case.name, case.inputs), 0.5)
        return runtimes.beside_onnxruntime(ours, theirs)

    command = serve_command(link_model(case.model.parent, folder))
    with started(command, LAST_CORE) as server, gruve.Client(server.address) as client:
        runtimes.check_agree(client.infer(case.name, case.inputs), peer.outputs, case.tolerance)
        return medians(rounds, measure_round)


def measure(folder: Path, rounds: int) -> Report:
    cases = published_cases()
    alone: list[Figures] = [
        {"model": case.name, "call": call} | time_alone(case, inputs, folder, rounds)
        for case in cases
        for call, inputs in workloads(case).items()
    ]
    served: list[Figures] = [
        {"model": case.name} | time_served(case, folder, rounds) for case in cases if case.time_axes
    ]
    peers = ("onnxruntime", "openvino", "tract")
    alone_table = table(
        "Alone and in-process: how many times as long each peer takes.",
        ["Model", "gruve, µs", *map(runtimes.peer_title, peers)],
        [
            [f"{row['model']}, {row['call']}", number(row["gruve_us"])]
            + [ratio(row, f"vs_{peer}") if f"vs_{peer}" in row else "fails" for peer in peers]
            for row in alone
        ],
    )
    served_table = table(
        f"Frames a second: gruve over gRPC, {SESSIONS} sessions in two messages; "
        "ONNX Runtime in-process, a frame a call.",
        ["Model", "gruve", "ONNX Runtime", "Ratio", "Share of gruve's rate in-process"],
        [
            [
                row["model"],
                number(row["frames"]),
                number(row["onnxruntime_frames"]),
                ratio(row, "vs_onnxruntime"),
                ratio(row, "vs_in_process"),
            ]
            for row in served
        ],
    )
    requests: list[Figures] = [
        {"model": case.name} | time_requests(case, folder, rounds)
        for case in cases
        if not case.time_axes
    ]
    requests_table = table(
        "A whole input: gruve over gRPC from Python, and ONNX Runtime in-process.",
        ["Model", "gruve, µs", "ONNX Runtime, µs", "Ratio"],
        [
            [
                row["model"],
                number(row["gruve_us"]),
                number(row["onnxruntime_us"]),
                ratio(row, "vs_onnxruntime"),
            ]
            for row in requests
        ],
    )
    figures = {"models_alone": alone, "models_served": served, "models_requests": requests}
    return Report(
        figures, f"{alone_table}\n\n{served_table}\n\n{requests_table}"
    ) + scaling.measure(folder, rounds)
