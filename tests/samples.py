"""Small inputs with planted truth, and checks that several tests share."""

import re
import struct
import subprocess
import sys

import numpy as np
import pandas as pd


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
            for board, phonons in enumerate(event.reshape(-1, 4, event.shape[1])):
                channels = [np.zeros(8), np.zeros(8), *phonons]
                words = [
                    struct.pack("<I", index << 16 | len(one) // 2) + one.astype("<u2").tobytes()
                    for index, one in enumerate(channels)
                ]
                records.append(struct.pack("<4I", 0x40000000, 1, number, 0x20000009 + board) + b"".join(words))
        pieces.append(midas_event(struct.pack("<I", 0xC0000000 | len(records)) + b"".join(records), 1700000000 + start))
    return b"".join(pieces)


def revd_file(events, detectors=(1,), pretrigger=500, rate_khz=1250):
    """Each event (channel, sample) as a RevD trigger, with its channels stored last to first."""
    pieces = []
    for event in events:
        body = struct.pack(
            "<12I", 0x90008001, 0x50000000, 0, 0, 1, 1700000000, 0, 0, 0, 0x60000000, 0, 0x30000000 | len(detectors)
        )
        for detector in detectors:
            body += struct.pack("<8I", 0x20000000 | detector << 2, 0, 0, 0, 0, 0, 0, len(event))
            for number in reversed(range(len(event))):
                body += struct.pack(
                    "<5I", 0x10000001 | pretrigger << 6 | number << 2, 0, event.shape[1], 0, rate_khz << 16 | 16
                )
                body += (event[number] + detector - 1).astype("<u2").tobytes()
        pieces.append(midas_event(body + struct.pack("<4I", 0xA0000000, 0, 0xC0000000, 0x80000001)))
    return b"".join(pieces)
