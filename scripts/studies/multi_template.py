"""What the multi-template fit keeps and catches on simulation, and how well it knows its noise.

python -m scripts.studies.multi_template
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import cdms_jax as cdms
from cdms_jax.pulses import batch
from cdms_jax.pulses.noise import CrossSpectrum
from cdms_jax.pulses.settings import PulseSettings, windows_for
from cdms_jax.simulation.settings import Faults, SimulateSettings, Triggers
from cdms_jax.simulation.traces import trace_batches
from cdms_jax.simulation.truth import plant

CHANNELS = tuple("ABCDF")
WINDOWS = windows_for(PulseSettings(), samples=4096, sample_rate_hz=1.25e6, trigger=500)
EVENTS = 1000


def uniform_run(events=190, **settings):
    """The truth and the traces of events all over the face."""
    chosen = SimulateSettings(events=events, **{"uniform": "face", "seed": 7} | settings)
    truth = plant(chosen)
    return truth, np.concatenate(list(trace_batches(truth, chosen)))


def noise(events=300, **settings):
    return uniform_run(events, triggers=Triggers(random=1.0), **settings)[1]


def at_trigger(raw, calibration):
    return batch.measure(raw, calibration.filters(CHANNELS, WINDOWS), WINDOWS, np.ones(len(raw), bool))


def unaware_of_shared_noise(calibration):
    basis = calibration.basis
    return replace(calibration, basis=replace(basis, noise=CrossSpectrum.independent(basis.noise.power)))


def flagged_shares(scan, kev):
    truth, raw = uniform_run(EVENTS, lines_kev=(kev,), faults=Faults(pile_up=0.35, glitch=0.15))
    flagged = cdms.extract(raw, calibration=scan)["flags"] != ""
    glitch = truth["glitch_sigmas"] > 0
    second = truth["pile_up_share"]
    return {
        "keV": kev,
        "sound": flagged[~glitch & (second == 0)].mean(),
        "pile-up of 10 to 50 %": flagged[~glitch & second.between(0.1, 0.5)].mean(),
        "pile-up of 50 to 100 %": flagged[~glitch & (second > 0.5)].mean(),
        "glitch": flagged[glitch].mean(),
    }


def noise_figures(correlation):
    calibration = cdms.calibration_of(line_scan(noise_correlation=correlation))
    raw = noise(EVENTS, noise_correlation=correlation, seed=8)
    scatter = at_trigger(raw, calibration).amplitudes.std(axis=0).ravel()
    unaware = at_trigger(raw, unaware_of_shared_noise(calibration)).amplitudes.std(axis=0).ravel()
    over_stated = scatter / np.sqrt(np.diag(calibration.basis.noise_covariance()))
    return {
        "correlation": correlation,
        "least scatter over stated": over_stated.min(),
        "most": over_stated.max(),
        "variance over that of separate fits": np.mean((scatter / unaware) ** 2),
    }


def line_scan(**settings):
    return cdms.extract(uniform_run(uniform=None, events_per_position=40, seed=0, **settings)[1])


def main():
    scan = line_scan()
    print(
        pd.DataFrame(flagged_shares(scan, kev) for kev in (0.1, 0.25, 1.0, 4.0, 50.0)).round(3).to_string(index=False)
    )
    print(pd.DataFrame(noise_figures(correlation) for correlation in (0.0, 0.8)).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
