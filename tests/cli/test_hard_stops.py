"""Real processes that are killed, run out of disk, or have little memory."""

import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

import cdms_jax as cdms
from tests import samples

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and resource limits")


def limited(limit, size, *words):
    code = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); from cdms_jax.cli.main import run;"
        f"resource.setrlimit(resource.{limit}, ({size}, {size})); run()"
    )
    return subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl_c"])
def test_a_killed_training_leaves_no_output_and_resumes(cli, table, stop):
    cdms.write_table(table, "scan.parquet")
    words = ("train", "scan.parquet", "model=dnn2", "features=reduced", "trainer.epochs=5000", "split.inner_folds=0")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from cdms_jax.io import journal; journal._SECONDS_BETWEEN_SAVES = 0.2;"
        "from cdms_jax.cli.main import run; run()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, *words, "-o", "run"], stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not any(Path().glob(".run.*.partial/*.npz")):
            time.sleep(0.02)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    assert not Path("run").exists()
    cli(*words, "-o", "run")
    cli(*words, "-o", "unbroken")
    assert Path("run/predictions.csv").read_text() == Path("unbroken/predictions.csv").read_text()
    assert not any(Path().glob(".run.*.partial"))


@pytest.mark.parametrize("command", ["train", "extract", "simulate"])
def test_a_full_disk_gives_a_message_and_no_output(cli, table, simulated_file, command, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    cdms.write_table(table, "scan.parquet")
    words = {
        "train": ("scan.parquet", "model=ols", "-o", "out"),
        "extract": (simulated_file, "-o", "out.csv"),
        "simulate": ("-o", "out.h5"),
    }
    result = limited("RLIMIT_FSIZE", 20_000, command, *words[command])
    samples.assert_plain_error(result.returncode, result.stderr, "cannot be written")
    assert not any(Path().glob("out*"))


def test_a_huge_declared_record_is_refused_under_a_memory_cap(cli):
    Path("huge.mid").write_bytes(struct.pack("<HHIII", 1, 0, 0, 0, 2**32 - 1) + bytes(100))
    result = limited("RLIMIT_DATA", 2**31, "extract", "huge.mid", "-o", "out.csv")
    samples.assert_plain_error(result.returncode, result.stderr, "huge.mid: declares a record of 4,294,967,295 bytes")


SIGNALLED_JOB = """
import os, signal, sys
from pathlib import Path
from cdms_jax.cli import launching, overrides

def job(_, marker=Path("signalled").resolve(), every_time=sys.argv[1].endswith("=5")):
    if every_time or not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGUSR2)
    return launching.Result(score=1.0)

with overrides.running(overrides.Program("train", None, {})):
    print(*launching.multirun(job, ["hydra/launcher=submitit_local", sys.argv[1]], Path("jobs")))
"""


@pytest.mark.parametrize(
    ("minutes", "result"), [(60, "score=1.0"), (5, "time limit was reached")], ids=["preempted", "out_of_time"]
)
def test_slurms_signal_is_no_programming_error(cli, minutes, result):
    """submitit takes a signal for the time limit if it comes within ten minutes of it. Locally it tries again."""
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    words = [sys.executable, "-c", SIGNALLED_JOB, f"hydra.launcher.timeout_min={minutes}"]
    printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert result in printed
    assert "trace=''" in printed
