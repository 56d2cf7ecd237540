from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

import oarlock
from oarlock import introspect
from oarlock_cli._bench import plot, suites
from oarlock_cli._bench.cases import Case, op_case
from oarlock_cli._bench.compare import compare
from oarlock_cli._bench.libraries import OURS, PEERS, installed_peers, why_absent
from oarlock_cli._bench.measure import Result, measure
from oarlock_cli._bench.model import measure_model
from oarlock_cli._bench.model_report import report_model
from oarlock_cli._bench.report import busy_warning, print_report
from oarlock_cli._bench.worker import Worker, WorkerError
from oarlock_cli._models.options import Request, model_options, names_a_model, refuse_options
from oarlock_cli._samples import USUAL_SHAPES, Shape, shape_warning
from oarlock_cli._terminal import (
    BASELINE,
    backend_and_place,
    dtype_option,
    has_baseline,
    json_option,
    parse_shape,
    print_json,
    shape_option,
    warn,
)

# The ops to time when a shape or dtype is given but no op.
_DEFAULT_OPS = ("add", "multiply", "exp", "sum", "argmax", "softmax", "layer_norm", "matmul")
_PLOTTED_OPS = ("add", "exp", "matmul")
_LARGEST_PLOTTED = [(2048, 2048), *USUAL_SHAPES[1:]]


@click.command()
@click.argument("ops", nargs=-1, metavar="[OP... | MODEL]")
@shape_option
@dtype_option
@click.option("--backend", metavar="NAME", help=f"The backend to time, beside {BASELINE} too.")
@click.option(
    "--suite",
    type=click.Choice(list(suites.SUITES), case_sensitive=False),
    help="Run a fixed set of cases.",
)
@click.option(
    "--rounds",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="How many turns each library gets.",
)
@click.option(
    "--plot",
    "plot_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Time sizes up to --shape, and draw them beside the machine's limits.",
)
@click.option(
    "--compare",
    "compared",
    type=click.Path(path_type=Path),
    nargs=2,
    metavar="BEFORE AFTER",
    help="Time nothing, but compare two files that --json gave.",
)
@model_options
@json_option
def bench(
    ops: tuple[str, ...],
    shapes: tuple[str, ...],
    dtype: oarlock.DType | None,
    backend: str | None,
    suite: str | None,
    rounds: int,
    plot_path: Path | None,
    compared: tuple[Path, Path] | None,
    inputs: tuple[str, ...],
    lengths: tuple[str, ...],
    device: str | None,
    as_json: bool,
) -> None:
    """Check ops and time them beside NumPy, and beside PyTorch and Paddle if installed.

    A backend for the GPU is timed there, beside PyTorch alone. An ONNX MODEL is timed beside ONNX
    Runtime and OpenVINO if installed.
    """
    if any(map(names_a_model, ops)):
        if len(ops) > 1:
            raise click.UsageError("a model is timed alone; give its inputs with --input")
        others = {"dtype": dtype, "suite": suite, "plot": plot_path, "compare": compared}
        refuse_options("does not go with a model", **others)
        request = Request(Path(ops[0]), inputs, shapes, lengths, backend, device)
        report_model(measure_model(request, rounds), as_json)
        return
    refuse_options("is for a model, not for ops", input=inputs, length=lengths, device=device)
    shape = parse_shape(shapes[-1]) if shapes else None
    chooses_cases = bool(ops) or shape is not None or dtype is not None or plot_path is not None
    if compared:
        if chooses_cases or suite or backend:
            raise click.UsageError("--compare times nothing, so it goes only with --json")
        compare(*compared, as_json)
        return
    if chooses_cases and suite is not None:
        raise click.UsageError("--suite has its own ops, shapes and dtypes")
    is_named = backend is not None
    backend, place = backend_and_place(backend)
    probes: list[Case] = []
    if plot_path is not None:
        plot.check_target(plot_path)
        largest = _chosen_cases(ops, shape, dtype, _PLOTTED_OPS, _LARGEST_PLOTTED)
        cases = list({case.name: case for item in largest for case in _up_to(item, dtype)}.values())
        probes = plot.limit_cases(dtype)
    elif chooses_cases:
        cases = _chosen_cases(ops, shape, dtype, _DEFAULT_OPS, USUAL_SHAPES)
    else:
        cases = suites.SUITES[suite or "default"]()
    threads = oarlock.get_num_threads()
    measured, versions = _run(
        cases + probes, backend, place, rounds, is_named and has_baseline(backend)
    )
    results = measured[: len(cases)]
    if as_json:
        print_json([asdict(result) for result in results])
    else:
        print_report(results, versions, threads)
    for peer in PEERS:
        if peer not in versions:
            click.echo(f"{peer} was not timed: {why_absent(peer, place)}", err=as_json)
    if warning := busy_warning(measured):
        warn(warning)
    if plot_path is not None:
        plot.draw(results, plot.limits_from(measured[len(cases) :], results), plot_path)


def _chosen_cases(
    ops: tuple[str, ...],
    shape: Shape | None,
    dtype: oarlock.DType | None,
    default_ops: tuple[str, ...],
    default_shapes: list[Shape],
) -> list[Case]:
    shapes = default_shapes if shape is None else [shape]
    ops = ops or tuple(op for op in default_ops if _applies(op, shapes[0], dtype))
    cases = [op_case(op, shapes, dtype) for op in ops]
    for case in cases:
        if shape is not None and case.shape != shape:
            warn(shape_warning(case.op, shape, case.shape))
    return cases


def _applies(op: str, shape: Shape, dtype: oarlock.DType | None) -> bool:
    info, wanted = introspect.find_op(op), dtype or oarlock.float32
    return wanted in info.dtypes and next(info.samples(wanted, shape), None) is not None


def _up_to(largest: Case, dtype: oarlock.DType | None) -> list[Case]:
    return [op_case(largest.op, [shape], dtype) for shape in plot.shapes_up_to(largest.shape)]


def _run(
    cases: list[Case], backend: str, place: str, rounds: int, with_baseline: bool
) -> tuple[list[Result], dict[str, str]]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    # Redrawn only between cases, so that no thread of ours runs while one is timed.
    progress = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(closing(Worker(name, backend, place)))
            for name in (OURS, *installed_peers(place))
        }
        if with_baseline:
            workers[BASELINE] = stack.enter_context(closing(Worker(OURS, BASELINE, "cpu")))
        stack.enter_context(progress)
        task = progress.add_task("loading the libraries", total=len(cases))
        versions = {name: _version(worker) for name, worker in workers.items()}
        results = []
        for done, case in enumerate(cases):
            progress.update(task, description=case.name, completed=done, refresh=True)
            if not console.is_terminal:
                click.echo(f"[{done + 1}/{len(cases)}] {case.name}", err=True)
            results.append(measure(case, workers, rounds))
    return results, versions


def _version(worker: Worker) -> str:
    try:
        return str(worker.ask("version"))
    except WorkerError:  # Each case then reports the error.
        return "(failed to load)"
