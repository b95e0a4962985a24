"""Real data is found through CDMS_TEST_DATA, a folder with umn-scan/, traces/ and awkward/ in it."""

import gc
import os
import tempfile
from pathlib import Path

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import cdms_jax as cdms
from cdms_jax.cli.main import main
from tests import samples, shapes

DATA = Path(os.environ["CDMS_TEST_DATA"]).resolve() if os.environ.get("CDMS_TEST_DATA") else None
# The tests' inputs are small, so most of their time goes into compiling.
_QUICK_COMPILING = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options="
    "xla_cpu_disable_tiled_emitter,xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
)
_DRAWN = set()
_print_png = FigureCanvasAgg.print_png


def pytest_configure(config):
    """All workers and the commands that they start share one compilation cache, and their simulations."""
    for name in ("JAX_COMPILATION_CACHE_DIR", "CDMS_TEST_CACHE"):
        if name not in os.environ:
            folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            config.add_cleanup(folder.cleanup)
            os.environ[name] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first worker would claim most of a GPU
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["XLA_FLAGS"] = f"{_QUICK_COMPILING} {os.environ.get('XLA_FLAGS', '')}"


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test downloads anything or writes to the user's cache."""
    os.environ["CDMS_DATA_DIR"] = str(DATA / "umn-scan" if DATA else tmp_path_factory.mktemp("no_data"))
    os.environ["COLUMNS"] = "200"
    import jax

    jax.config.update("jax_numpy_rank_promotion", "raise")
    shapes.enforce()
    gc.freeze()  # as the command does, so that no collection walks through all the libraries
    gc.set_threshold(200_000, 20, 20)


@pytest.fixture(autouse=True)
def _few_drawings(request, monkeypatch):
    """Every figure is built. Only a test marked `pdfs` also draws them all, for the page and as PDFs."""
    if not request.node.get_closest_marker("pdfs"):
        monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
        monkeypatch.setattr(FigureCanvasAgg, "print_png", _draw_unless_one_like_it_was)


def _draw_unless_one_like_it_was(canvas, file):
    kind = tuple(
        (axis.get_title(), axis.get_xlabel(), axis.get_ylabel(), axis.get_xscale(), axis.get_yscale())
        for axis in canvas.figure.axes
    )
    if kind not in _DRAWN:
        _print_png(canvas, file)
        _DRAWN.add(kind)


@pytest.fixture(scope="session")
def data():
    if DATA is None:
        (pytest.fail if os.environ.get("CDMS_REQUIRE_TEST_DATA") else pytest.skip)(
            "CDMS_TEST_DATA does not name the real data"
        )
    return DATA


@pytest.fixture(scope="session")
def scan(data):
    return cdms.published_scan()


@pytest.fixture(scope="session")
def simulated_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "scan.h5"
    cdms.simulate(path, events_per_position=60)
    return path


@pytest.fixture(scope="session")
def traces(simulated_file):
    import h5py

    with h5py.File(simulated_file) as file:
        return file["traces"][::13]


@pytest.fixture(scope="session")
def _table(simulated_file):
    return cdms.extract(simulated_file)


@pytest.fixture
def table(_table):
    """A simulated scan's features: 13 positions of 60 events."""
    return _table.copy()


@pytest.fixture(scope="session")
def ridge_run(_table, tmp_path_factory):
    return cdms.train(_table, model="ridge", seeds=2).save(tmp_path_factory.mktemp("runs") / "ridge")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=None):
        capsys.readouterr()
        try:
            code = main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        if fails is None:
            assert code == 0, printed.err
        else:
            samples.assert_plain_error(code, printed.err, fails)
        return printed

    return run
