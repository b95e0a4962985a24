"""The commands that use a trained run: predict and fiducial."""

from argparse import Namespace

from cdms_jax.cli import console, overrides, targets
from cdms_jax.cli.folders import output_folder
from cdms_jax.cli.preparing import table_settings
from cdms_jax.errors import blame, require
from cdms_jax.extraction.source import ExtractSettings
from cdms_jax.io.output import check_free, staged
from cdms_jax.settings import build
from cdms_jax.table.files import write_table
from cdms_jax.workflows.predict import predict_to_file
from cdms_jax.workflows.run import load

_CURVE = "fiducial.csv"


def predict(arguments: Namespace) -> None:
    folder, *inputs = arguments.paths
    values = overrides.compose(arguments.overrides)
    model = targets.named_model(values)
    require(
        not values.keys() & {"pulses", "amplitudes"},
        "Traces are measured with the model's own pulses settings, which cannot be changed.",
    )
    reading, settings = table_settings(values), build(ExtractSettings, values)
    check_free(arguments.output, overwrite=True, inputs=[folder / "predictions.csv"])
    run = load(folder, model=model)
    rows = predict_to_file(run.predictor, inputs, arguments.output, settings, reading, overwrite=arguments.overwrite)
    console.say_device()
    print(
        f"Wrote {rows:,} rows to {arguments.output}"
        + (" (the model was trained on simulated data)" if run.metrics["simulated"] else "")
    )


def fiducial(arguments: Namespace) -> None:
    from cdms_jax.report.fiducial import fiducial_page, statement

    run = load(arguments.paths[0])
    with blame(arguments.paths[0]):
        curve = run.fiducial(arguments.radius)
    with (
        output_folder(arguments, "fiducial", _CURVE) as folder,
        staged(folder, overwrite=arguments.overwrite, marker=_CURVE) as draft,
    ):
        write_table(curve, draft / _CURVE)
        fiducial_page(curve, arguments.radius, simulated=run.metrics["simulated"]).write(draft / "report.html")
    print(("Simulated data. " if run.metrics["simulated"] else "") + statement(curve, arguments.radius))
    print(f"Wrote {folder}; see {folder / 'report.html'}")
