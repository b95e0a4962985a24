"""Small inputs with planted truth, and checks that several tests share."""

import hashlib
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax.io.traces import ReadSettings, open_traces

LINE_SCAN = {"events_per_position": 60}
NEW_LINE_SCAN = {"events_per_position": 30, "positions_mm": np.linspace(-40, -1, 14).round(1).tolist(), "seed": 1}
FACE_SCAN = {"detector": "hv12", "grid_mm": 12, "events_per_position": 30}
FACE_RUN = {"detector": "hv12", "uniform": "face", "events": 800, "seed": 2}


def simulated(calibration=None, **settings):
    """A simulation's table, with its truth. All workers share it. `calibration` has the settings of another."""
    name = hashlib.sha256(repr((calibration, sorted(settings.items()))).encode()).hexdigest()
    path = Path(os.environ["CDMS_TEST_CACHE"], f"{name}.parquet")
    earlier = None if calibration is None else simulated(**calibration)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            truth = cdms.simulate(path.with_suffix(".h5"), **settings)
            table = cdms.extract(path.with_suffix(".h5"), calibration=earlier)
            cdms.write_table(table.join(truth[["true_x", "true_y", "energy_kev", "background"]]), path)
            path.with_suffix(".h5").unlink()
    return cdms.read_table(path)


def assert_plain_error(code, text, pattern):
    lines = [line for line in text.splitlines() if not line.startswith("warning:")]
    assert code != 0
    assert 1 <= len(lines) <= 2, text
    assert re.search(pattern, text), text


def command(*words):
    return [sys.executable, "-m", "cdms_jax", *map(str, words)]


def run_command(*words, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, check=False, **options)


def pulse(samples=4096, start=500.0, rise=25.0, fall=300.0):
    since = np.maximum(np.arange(samples) - start, 0)
    shape = (1 - np.exp(-since / rise)) ** 2 * np.exp(-since / fall)
    return shape / max(shape.max(), 1e-300)


def noisy_events(count, channels=3, seed=0, height=2000.0, noise=6.0, **shape):
    random = np.random.default_rng(seed)
    return 9000 + height * pulse(**shape) + random.normal(0, noise, (count, channels, shape.get("samples", 4096)))


def linear_table(positions=8, each=80, features=5, noise=0.3, seed=0):
    """Columns f0, f1, ... that are straight lines in y, with noise and no run offsets."""
    random = np.random.default_rng(seed)
    y = np.repeat(np.linspace(-42, 0, positions), each)
    x = np.outer(y, random.uniform(0.5, 1, features)) + random.normal(0, noise, (len(y), features))
    return pd.DataFrame(x, columns=[f"f{index}" for index in range(features)]).assign(y=y)


def own_features(table):
    return [name for name in table if re.fullmatch(r"f\d+", name)]


def read_traces(path, size=3, **settings):
    with open_traces(path, ReadSettings(**settings)) as traces:
        batches = [load() for load in traces.loaders(size)]
    return traces, [event for batch in batches for event in batch.traces], batches


def midas_event(bank, time=1700000000, identity=1):
    padded = bank + bytes(-len(bank) % 8)
    body = struct.pack("<II4sII", len(padded) + 12, 0x11, b"SCD0", 6, len(bank)) + padded
    return struct.pack("<HHIII", identity, 0, 0, time, len(body)) + body


def revc_file(traces, events_a_record=4):
    """Traces (event, 4 or 8, sample) as RevC records, after a settings dump."""
    pieces = [struct.pack("<HHIII", 0x8000, 0, 0, 0, 6) + b"<odb/>"]
    for start in range(0, len(traces), events_a_record):
        records = []
        for number, event in enumerate(traces[start : start + events_a_record], start):
            for board, phonons in enumerate(np.split(event, len(event) // 4)):
                channels = [np.zeros(8), np.zeros(8), *phonons]
                words = [
                    struct.pack("<I", index << 16 | len(one) // 2) + one.astype("<u2").tobytes()
                    for index, one in enumerate(channels)
                ]
                records.append(struct.pack("<4I", 0x40000000, 1, number, 0x20000009 + board) + b"".join(words))
        pieces.append(midas_event(struct.pack("<I", 0xC0000000 | len(records)) + b"".join(records), 1700000000 + start))
    return b"".join(pieces)


def revd_file(
    events,
    detectors=(1,),
    pretrigger=500,
    rate_khz=1250,
    *,
    detector_type=0,
    numbers=None,
    trigger_types=None,
    times=None,
    version=8,
    slow=(0, 0, 16),
):
    """Each event (channel, sample) as a RevD trigger, with its channels stored last to first, after a charge channel.

    `numbers` are the channels' numbers. `slow` has the counts of averaged values at each end, and the word for their
    rate. Triggers are numbered from 10000.
    """
    before, after, slow_word = slow
    pieces = []
    for row, event in enumerate(events):
        kind = 1 if trigger_types is None else int(trigger_types[row])
        time = 1700000000 if times is None else int(times[row])
        body = struct.pack("<9I", 0x90000001 | version << 12, 0x50000000, 0, 10000 + row, 0x100 | kind, time, 0, 0, 0)
        body += struct.pack("<10I", 0x70000001, 24, 0x60000000, *[0] * 6, 0x30000000 | len(detectors))
        for detector in detectors:
            body += struct.pack("<8I", 0x20000000 | detector_type << 10 | detector << 2, *[0] * 6, len(event) + 1)
            body += struct.pack("<5I", 0x10000000, 0, 3, 0, 2500 << 16) + bytes(8)
            for number, trace in reversed(list(zip(numbers or range(len(event)), event, strict=False))):
                header = 0x10000001 | pretrigger << 6 | number << 2
                during = len(trace) - before - after
                body += struct.pack("<5I", header, before, during, after, rate_khz << 16 | slow_word)
                body += (trace + detector - 1).astype("<u2").tobytes() + bytes(2 * (len(trace) % 2))
        auxiliary = struct.pack("<3I", 0xA0000000, 0, 0xF0000000) if version > 6 else b""
        pieces.append(midas_event(body + auxiliary + struct.pack("<I", 0x80000001)))
    return b"".join(pieces)
