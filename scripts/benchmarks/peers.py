"""Independent implementations, for the tests and the benchmarks. dspeed and QETpy are GPL, so the package
never calls them.
"""

import functools
import os
import warnings

import numpy as np
from scipy.signal import butter, sosfiltfilt

# Two processes that fill Numba's cache at once can leave entries that crash every later one.
os.environ["DSPEED_CACHE"] = "0"

RISING = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)
FALLING = (95, 90, 80, 40, 20)


def levelled(traces, trigger=500, rate=1.25e6, dtype=np.float64):
    traces = traces.astype(dtype)
    end = trigger - max(round(80e-6 * rate), 20)
    result = traces - traces[..., max(8, end - max(round(400e-6 * rate), 200)) : end].mean(axis=-1, keepdims=True)
    result[..., :8] = 0
    return result


@functools.cache
def _butterworth(rate, dtype):
    return butter(2, 5e4, fs=rate, output="sos").astype(dtype)


def crossings(traces, trigger=500, rate=1.25e6, dtype=np.float64):
    """SciPy and dspeed: seconds from the first channel's r20, as (event, channel, level)."""
    from dspeed.processors import interpolated_time_point_thresh

    smooth = levelled(traces, trigger, rate, dtype)
    if rate > 1e5:
        smooth = sosfiltfilt(_butterworth(rate, dtype), smooth)
    first = trigger - max(round(200e-6 * rate), 50)
    last = min(traces.shape[-1] - round(120e-6 * rate), trigger + max(round(4e-3 * rate), 2000))
    peak = first + smooth[..., first:last].argmax(axis=-1)
    height = np.take_along_axis(smooth, peak[..., None], axis=-1)[..., 0]

    def walk(percent, forward):
        time = np.empty(peak.shape, dtype)
        interpolated_time_point_thresh(smooth, height * percent / 100, peak.astype(dtype), forward, ord("l"), time)
        return time

    times = np.stack([*(walk(level, 0) for level in RISING), peak, *(walk(level, 1) for level in FALLING)], axis=-1)
    return (times - times[:, :1, 1:2]) / rate


def optimal_filter(traces, templates, noise_psd, trigger=500, rate=1.25e6):
    """QETpy: amplitude, delay in seconds and χ², as (event, channel, 3)."""
    from qetpy import OptimumFilter

    signals, result = levelled(traces, trigger, rate), np.empty((*traces.shape[:2], 3))
    for channel, (template, psd) in enumerate(zip(templates, noise_psd, strict=True)):
        two_sided = np.concatenate([psd, psd[1 : (len(template) + 1) // 2][::-1]])
        fitter = OptimumFilter(signals[0, channel], template, two_sided, rate)
        for event, signal in enumerate(signals[:, channel]):
            fitter.update_signal(signal)
            result[event, channel] = fitter.ofamp_withdelay(
                nconstrain=round(400e-6 * rate), pulse_direction_constraint=1
            )
    return result


def multi_template(traces, templates, csd, delays=None, trigger=500, rate=1.25e6):
    """QETpy: amplitudes (event, channel, template) and χ², at these delays in samples or else at its own best.

    `templates` are (channel, template, sample), and `csd` is (channel, channel, frequency) at `np.fft.rfftfreq`.
    """
    from qetpy import OFnxm

    channels, count, samples = templates.shape
    each_in_its_channel = np.einsum("cd,dmt->cdmt", np.eye(channels), templates).reshape(channels, -1, samples)
    two_sided = np.concatenate([csd, csd[..., 1 : (samples + 1) // 2][..., ::-1].conj()], axis=-1)
    names = [f"channel{number}" for number in range(channels)]
    fitter = OFnxm(
        channels=names,
        templates=each_in_its_channel,
        csd=two_sided,
        sample_rate=rate,
        pretrigger_samples=trigger,
        verbose=False,
    )
    reach = round(200e-6 * rate)
    fits = []
    for event, signal in enumerate(levelled(traces, trigger, rate)):
        first, last = (-reach, reach) if delays is None else (delays[event], delays[event])
        fitter.calc(signal)
        fits.append(fitter.get_fit_withdelay(window_min_index=trigger + first, window_max_index=trigger + last + 1))
    amplitudes, _, chi2 = zip(*fits, strict=True)
    return np.reshape(amplitudes, (len(traces), channels, count)).real, np.real(chi2)


def multi_template_inputs(basis, rate=1.25e6):
    """A calibration's templates and noise as QETpy takes them. Above the band the noise is as good as infinite."""
    in_band = basis.noise.matrix() / (basis.samples * rate)
    csd = np.tile(1e9 * np.abs(in_band).max() * np.eye(len(in_band), dtype=complex)[..., None], basis.samples // 2 + 1)
    csd[..., 1 : in_band.shape[2]] = in_band[..., 1:]
    return basis.waveforms(), csd


def linear_paths(x, y, ridge_alphas, lasso_alphas, unit_mm=41.9):
    """scikit-learn's fastest exact solvers on one split: standardised weights (1 + ridge + lasso, feature)."""
    from sklearn.linear_model import lars_path_gram, ridge_regression

    z, centred = (x - x.mean(axis=0)) / x.std(axis=0), y - y.mean()
    alphas = np.append(0, ridge_alphas)
    ridge = ridge_regression(z, np.tile(centred[:, None], len(alphas)), alphas, solver="cholesky", check_input=False)
    # LARS stops within float32's epsilon of alpha_min, so the problem is scaled up to make that negligible.
    scale = 1e3 * unit_mm
    knots, _, path = lars_path_gram(
        1e3 * z.T @ centred,
        z.T @ z,
        n_samples=len(z),
        alpha_min=min(lasso_alphas) * scale,
        method="lasso",
        max_iter=5000,
    )
    lasso = [np.interp(np.multiply(lasso_alphas, scale), knots[::-1], row[::-1]) for row in path]
    return np.vstack([ridge, np.transpose(lasso) / 1e3])


def vif_pruning(x, threshold=1000.0):
    """statsmodels: the columns that are left after dropping the first above the threshold, again and again."""
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    z, kept, place = (x - x.mean(axis=0)) / x.std(axis=0), list(range(x.shape[1])), 0
    with warnings.catch_warnings(action="ignore"):
        # Dropping a column never raises another's VIF, so those that have passed need no second look.
        while place < len(kept):
            if variance_inflation_factor(z[:, kept], place) > threshold:
                del kept[place]
            else:
                place += 1
    return kept


def in_batches(traces, dtype, one_template=None, many_templates=None, size=8):
    """Crossings, and the fits whose inputs are given. Filtering goes in batches that fit the cache."""
    starts = range(0, len(traces), size)
    times = np.concatenate([crossings(traces[start : start + size], dtype=dtype) for start in starts])
    if many_templates:
        multi_template(traces, *many_templates)
    return times, one_template and optimal_filter(traces, *one_template)


def over_splits(function, x, y, masks, *arguments):
    return [function(x[mask], *([] if y is None else [y[mask]]), *arguments) for mask in masks]


def torch_network(x, y, train, validation, depth, epochs, seed):
    """DNN-k in PyTorch, with the tensors in memory and a fused Adam. Gives the best validation RMSE."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    z = torch.tensor((x - x[train].mean(axis=0)) / x[train].std(axis=0), dtype=torch.float32)
    target = torch.tensor(y, dtype=torch.float32)
    (inputs, truth), checks = (z[train], target[train]), (z[validation], target[validation])
    widths = [x.shape[1], *[32] * (depth - 1)]
    layers = [
        layer
        for width in widths[:-1]
        for layer in (nn.Linear(width, 32), nn.BatchNorm1d(32), nn.LeakyReLU(0.01), nn.Dropout(0.5))
    ]
    network, best = nn.Sequential(*layers, nn.Linear(32, 1)), np.inf
    adam = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for _ in range(epochs):
        network.train()
        order = torch.randperm(len(inputs))[: len(inputs) // 128 * 128].view(-1, 128)
        for batch, wanted in zip(inputs[order], truth[order], strict=True):
            adam.zero_grad()
            nn.functional.mse_loss(network(batch), wanted).sqrt().backward()
            adam.step()
        with torch.no_grad():
            best = min(best, nn.functional.mse_loss(network.eval()(checks[0]), checks[1]).sqrt().item())
    return best
