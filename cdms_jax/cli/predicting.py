"""The commands that use a trained run: predict, physics and fiducial."""

from argparse import Namespace
from dataclasses import replace

from cdms_jax.cli import console, overrides, targets
from cdms_jax.cli.folders import RUNS, output_folder
from cdms_jax.cli.preparing import table_settings
from cdms_jax.errors import blame, listed, require
from cdms_jax.evaluation.fiducial import FIDUCIAL_MM
from cdms_jax.extraction.source import ExtractSettings
from cdms_jax.io.journal import journal_for
from cdms_jax.io.output import check_free, staged
from cdms_jax.io.tables.read import TableSettings
from cdms_jax.settings import build, plain
from cdms_jax.table.files import write_table
from cdms_jax.workflows.predict import predict_to_file
from cdms_jax.workflows.run import Run, load

_CURVE = "fiducial.csv"
_SIMULATED = "The model was trained on simulated data. "


def predict(arguments: Namespace) -> None:
    folder, *inputs = arguments.paths
    check_free(arguments.output, overwrite=True, inputs=[folder])
    run, settings, reading = _run_and_settings(arguments)
    rows = predict_to_file(run.predictor, inputs, arguments.output, settings, reading, overwrite=arguments.overwrite)
    console.say_device()
    print(f"{_SIMULATED * run.metrics['simulated']}Wrote {rows:,} rows to {arguments.output}")


def physics(arguments: Namespace) -> None:
    from cdms_jax.report.fiducial import statement
    from cdms_jax.report.physics import summary
    from cdms_jax.workflows.physics import MARKER, Analysis, physics_to_folder

    trained, *inputs = arguments.paths
    run, settings, reading = _run_and_settings(arguments)
    radius = FIDUCIAL_MM if arguments.radius is None else arguments.radius
    with blame(trained):
        analysis = Analysis.of(run.predictor, run.trials, run.plane, radius, listed(inputs, 3))
    job = [plain(settings), None if arguments.output else [str(path.resolve()) for path in arguments.paths]]
    with (
        output_folder(arguments, "physics", MARKER) as folder,
        journal_for(arguments.output or RUNS / "physics", job) as journal,
    ):
        physics_to_folder(
            analysis, inputs, folder, settings, reading, journal, suffix=arguments.format, overwrite=arguments.overwrite
        )
    console.say_device()
    print(_SIMULATED * run.metrics["simulated"] + summary(analysis.census))
    shares = analysis.shares
    print(shares if isinstance(shares, str) else statement(shares.iloc[-1], radius, run.plane))
    print(f"Wrote {folder}; see {folder / 'report.html'}")


def fiducial(arguments: Namespace) -> None:
    from cdms_jax.report.fiducial import at_the_cut, fiducial_page, statement

    (trained,) = arguments.paths
    run = load(trained)
    radius = arguments.radius
    with blame(trained):
        curve = run.fiducial(radius)
    page = fiducial_page(curve, radius, run.plane, simulated=run.metrics["simulated"])
    with (
        output_folder(arguments, "fiducial", _CURVE) as folder,
        staged(folder, overwrite=arguments.overwrite, marker=_CURVE) as draft,
    ):
        write_table(curve, draft / _CURVE)
        page.write(draft / "report.html")
    print(_SIMULATED * run.metrics["simulated"] + statement(at_the_cut(curve, radius), radius, run.plane))
    print(f"Wrote {folder}; see {folder / 'report.html'}")


def _run_and_settings(arguments: Namespace) -> tuple[Run, ExtractSettings, TableSettings]:
    values = overrides.compose(arguments.overrides)
    model = targets.named_model(values)
    require(
        not values.keys() & {"pulses", "amplitudes"},
        "Traces are measured with the model's own pulses settings, which cannot be changed.",
    )
    corrections = {name: values.pop(name) for name in ("align_clocks", "correct_gain") if name in values}
    reading = table_settings(values)
    settings = build(ExtractSettings, values)
    run = load(arguments.paths[0], model=model)
    if model is None:  # loading has just checked one that was named
        with blame(arguments.paths[0]):
            run.require_usable()
    return replace(run, predictor=run.predictor.correcting(**corrections)), settings, reading
