"""Each command's arguments and examples."""

from pathlib import Path
from typing import Any, NamedTuple

Option = tuple[tuple[str, ...], dict[str, Any]]


class Command(NamedTuple):
    module: str  # in this package, with a function of the command's name
    summary: str
    usage: str
    paths: tuple[int, int | None]  # fewest and most
    options: tuple[Option, ...]
    examples: tuple[str, ...]


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _file(*flags: str, metavar: str, help: str, required: bool = False) -> Option:
    return flags, {"type": _path, "metavar": metavar, "help": help, "required": required}


_TABLE = _file("-o", "--output", metavar="TABLE", help="a .parquet, .root or .csv file", required=True)
_LABELS = _file(
    "--labels", metavar="TABLE", help="columns file (or series), y (or x, z, radius) and, if you like, time"
)
_FOLDER = _file("-o", "--output", metavar="DIR", help="a new folder; by default one under runs/")
_RANK: Option = (
    ("--rank-by",),
    {
        "choices": ("inner", "validation"),
        "default": "inner",
        "help": "left-out training positions (default), or random events",
    },
)
HYDRA_OPTIONS: tuple[Option, ...] = (
    _file("-cd", "--config-dir", metavar="DIR", help="your own presets, in folders such as model/ and experiment/"),
    (("-c", "--cfg"), {"choices": ("job", "hydra", "all"), "help": "show the settings, and run nothing"}),
    (("--resolve",), {"action": "store_true", "help": "with --cfg: replace interpolations by their values"}),
    (("-p", "--package"), {"metavar": "NAME", "help": "with --cfg: show this group only"}),
)

COMMANDS = {
    "demo": Command(
        "studying",
        "Run every step on a simulated scan, with no network.",
        "[-o DIR]",
        (0, 0),
        (_FOLDER,),
        ("cdms demo -o runs/demo",),
    ),
    "simulate": Command(
        "preparing",
        "Simulate a source scan with known truth.",
        "-o FILE.h5 [SETTING=VALUE...]",
        (0, 0),
        (_file("-o", "--output", metavar="FILE.h5", help="the traces", required=True),),
        (
            "cdms simulate -o scan.h5 faults.background=0.2 faults.gain_drift=0.1",
            "cdms simulate -o face.h5 detector=hv12 grid_mm=12 events_per_position=60",
        ),
    ),
    "inspect": Command(
        "preparing",
        "Say what a trace file holds, and draw chosen events.",
        "TRACES [--events 0,3] [-o PAGE.html] [SETTING=VALUE...]",
        (1, 1),
        (
            (("--events",), {"metavar": "N,N", "help": "events to draw, counted from 0"}),
            _file("-o", "--output", metavar="PAGE.html", help="by default the file's name with .html, in this folder"),
        ),
        ("cdms inspect run7.mid.gz", "cdms inspect run7.mid.gz --events 0,4,15 -o events.html"),
    ),
    "extract": Command(
        "preparing",
        "Measure waveforms into a feature table.",
        "TRACES... -o TABLE [SETTING=VALUE...]",
        (1, None),
        (
            _TABLE,
            _LABELS,
            _file("--calibration", metavar="TABLE|RUN_DIR", help="reuse the templates, noise and settings kept there"),
            (("-m", "--multirun"), {"action": "store_true", "help": "one job a file, through hydra/launcher"}),
        ),
        (
            "cdms extract raw/*.mid.gz --labels positions.csv -o scan.parquet",
            "cdms extract run7.npy -o run7.parquet 'detector.channels=[A,B,C,D,F]' detector.sample_rate_hz=625e3",
            "cdms extract -m raw/*.h5 -o scan.parquet hydra/launcher=slurm",
        ),
    ),
    "select": Command(
        "preparing",
        "Take out clock slips and gain drift, and mark the events that fail the cuts.",
        "TABLE... -o TABLE [SETTING=VALUE...]",
        (1, None),
        (_TABLE, _LABELS),
        ("cdms select scan.parquet -o clean.parquet", "cdms select scan.parquet -o clean.parquet energy_window=null"),
    ),
    "train": Command(
        "modelling",
        "Fit and evaluate a model; with no table, on the published scan.",
        "[-m] [TABLE...] [-o DIR] [SETTING=VALUE...]",
        (0, None),
        (
            _FOLDER,
            _LABELS,
            (("-m", "--multirun"), {"action": "store_true", "help": "sweep over values separated by commas"}),
            _RANK,
            _file("--settings", metavar="FILE", help="start from an earlier run's settings.yaml"),
        ),
        (
            "cdms train clean.parquet split=leave_one_out -o runs/mine",
            "cdms train features=timing model=lasso model.alpha=1e-4 seeds=50",
            "cdms train -m features=reduced model=mlp model.width=16,32,64 model.dropout=0,0.5 seeds=50 -o runs/sweep",
        ),
    ),
    "predict": Command(
        "predicting",
        "Predict positions for tables or raw traces.",
        "RUN_DIR INPUT... -o TABLE [SETTING=VALUE...]",
        (2, None),
        (_TABLE,),
        ("cdms predict runs/mine run8.mid.gz -o positions.csv",),
    ),
    "physics": Command(
        "predicting",
        "Place an unlabelled run's events, cut on the radius, and draw one page.",
        "RUN_DIR INPUT... [--radius MM] [-o DIR] [SETTING=VALUE...]",
        (2, None),
        (
            (
                ("--radius",),
                {"type": float, "metavar": "MM", "help": "of the fiducial cut"},
            ),
            (("--format",), {"choices": ("parquet", "csv", "root"), "default": "parquet", "help": "of the table"}),
            _FOLDER,
        ),
        ("cdms physics runs/mine run8*.mid.lz4 --radius 38 -o runs/physics",),
    ),
    "fiducial": Command(
        "predicting",
        "Show what a radial cut keeps and lets in. To cut data, use physics.",
        "RUN_DIR --radius MM [-o DIR]",
        (1, 1),
        (
            (("--radius",), {"type": float, "metavar": "MM", "required": True, "help": "of the fiducial volume"}),
            _FOLDER,
        ),
        ("cdms fiducial runs/mine --radius 38",),
    ),
    "reproduce": Command(
        "studying",
        "Rerun the paper's study, on the published scan or your own table.",
        "[TABLE...] [-o DIR] [SETTING=VALUE...]",
        (0, None),
        (_FOLDER,),
        ("cdms reproduce -o runs/paper", "cdms reproduce clean.parquet 'analyses=[linear,importance]'"),
    ),
    "report": Command(
        "modelling",
        "Compare all the runs under a folder on one page.",
        "DIR [-o PAGE.html]",
        (1, 1),
        (_file("-o", "--output", metavar="PAGE.html", help="by default DIR/report.html"), _RANK),
        ("cdms report runs/sweep",),
    ),
}
