"""Feature tables with planted clock slips and gains. They are drawn directly, so they cost next to nothing."""

import numpy as np
import pandas as pd

from cdms_jax.features import CROSSINGS

US = 1e-6
CHANNELS = "ABCDF"
_SENSORS_MM = np.array([-48.0, -43.0, 20.0, -28.0, 0.0])
_IN_RISES = np.array([-0.4, 0, 0.35, 0.65, 1, 1.4, 1.9, 2.5, 3.5, 4.5, 6, 9, 11, 14, 30, 50])


def events_at(y, random):
    """Each channel starts later, rises more slowly and gets less with its distance."""
    distance = np.hypot((y + random.normal(0, 0.47, len(y)))[:, None] - _SENSORS_MM, 15)
    start = distance + random.normal(0, 0.6, distance.shape)
    rise = (6 + 0.3 * distance) * random.normal(1, 0.02, distance.shape)
    times = start[..., None] + rise[..., None] * _IN_RISES + random.normal(0, 0.15, (*distance.shape, len(CROSSINGS)))
    times = (times - times[:, :1, 1:2]) * US
    share = (1 + 30 / distance) / (1 + 30 / distance).sum(axis=1, keepdims=True)
    energy = random.choice([14.0, 17.7], len(y)) * random.normal(1, 0.015, len(y))
    amplitudes = energy[:, None] * share * random.normal(1, 0.005, share.shape)
    columns = {f"P{name}amp": amplitudes[:, row] for row, name in enumerate(CHANNELS)}
    for row, name in enumerate(CHANNELS):
        columns |= {f"P{name}{crossing}": times[:, row, level] for level, crossing in enumerate(CROSSINGS)}
    return pd.DataFrame(columns).assign(event=np.arange(len(y)), y=y)


def source_scan(positions=6, each=200, seed=0):
    return events_at(np.repeat(np.linspace(-42, 0, positions), each), np.random.default_rng(seed))


def delayed(table, channel, us, rows):
    """With one channel's clock late in these rows, and the times still counted from the start of A."""
    delay = np.zeros(len(table))
    delay[rows] = np.broadcast_to(us, len(table))[rows] * US
    others = [name for name in CHANNELS if name != "A"]
    names = [f"P{name}{crossing}" for name in (others if channel == "A" else channel) for crossing in CROSSINGS]
    return table.assign(**{name: table[name] + (-delay if channel == "A" else delay) for name in names})


def time_errors_us(table, truth):
    """Each row's largest."""
    names = [f"P{name}{crossing}" for name in CHANNELS for crossing in CROSSINGS]
    return (table[names] - truth[names]).abs().max(axis=1).to_numpy() / US
