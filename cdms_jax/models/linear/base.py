"""What OLS, Ridge and the Lasso share: many splits and strengths at once, and optional PCA."""

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cdms_jax import runtime
from cdms_jax.errors import require
from cdms_jax.models.base import Estimate, Fit, Model, Params
from cdms_jax.models.data import TrainingData
from cdms_jax.models.exhibits import Bars, Exhibit
from cdms_jax.models.moments import Moments

_SPLITS_ON_A_CORE = 5


class Path(NamedTuple):
    weights: Any  # (split, strength, feature, target): mm for each standard deviation
    inputs: Any  # (split,): the features or principal components that the solver saw
    zeros: Any  # (split, strength, target): how many of those got a weight of exactly zero


class Affine(Model):
    """A model whose parameters are those of `linear_params`."""

    def for_prediction(self) -> Model:
        return type(self)()

    def describe(self, fit: Fit, names: tuple[str, ...], targets: tuple[str, ...]) -> list[Exhibit]:
        return [
            Bars(
                "coefficients" if index == 0 else f"coefficients_{target}",
                f"Weights of the standardised features for {target}: the seeds' median, and their central 68%.",
                names,
                fit.params["weights"][..., index],
                "mm for each σ",
            )
            for index, target in enumerate(targets)
        ]

    def predict(self, params: Params, x: Float[Array, "event feature"]) -> Estimate:
        slopes = params["weights"] / params["scale"][:, None]
        offset = params["intercept"] - runtime.matmul(params["mean"], slopes)
        return Estimate(runtime.matmul(x, slopes) + offset[None])


@dataclass(frozen=True)
class Linear(Affine):
    pca: float | None = None  # keep the leading components that hold this share of the variance

    def __post_init__(self) -> None:
        require(self.pca is None or 0 < self.pca < 1, f"model.pca must lie between 0 and 1, not {self.pca}.")

    @property
    @abc.abstractmethod
    def strength(self) -> float: ...

    @staticmethod
    @abc.abstractmethod
    def solve(moments: Moments, strengths: Float[Array, " strength"]) -> Float[Array, "strength feature target"]:
        """One split's weights, for strengths in falling order. NaN where the solver did not converge."""

    def penalties(self, alphas: np.ndarray) -> np.ndarray:
        """The user's strengths as `solve` takes them."""
        return alphas

    def path(self, moments: Moments, alphas: Sequence[float] | np.ndarray) -> Path:
        """Solve every split for every strength."""
        order = np.argsort(alphas)[::-1]
        shared = (self.penalties(np.asarray(alphas, float)[order]), self.pca or 1.0)
        path = over_splits(path_kernel(type(self).solve, self.pca is not None), shared, moments)
        failed = np.isnan(path.weights).any(axis=(0, 2, 3))
        require(
            not failed.any(),
            f"The {self.kind} fit did not converge at alpha={np.asarray(alphas)[order][failed.argmax()]:g}. "
            "Raise model.alpha, or use model=ridge.",
        )
        back = np.argsort(order)
        return Path(path.weights[:, back], path.inputs, path.zeros[:, back])

    def fit(self, data: TrainingData) -> Fit:
        return Fit(linear_params(data.moments, self.path(data.moments, [self.strength]).weights[:, 0]))


def compile_for_splits[T](solve: Callable[[Any, Moments], T]) -> Callable[[Any, Any], T]:
    """The kernel that `over_splits` calls."""
    return runtime.compile_sharded(jax.vmap(solve, in_axes=(None, 0)))


def over_splits[T](kernel: Callable[[Any, Any], T], shared: Any, moments: Moments) -> T:
    shared, moments = runtime.to_device((shared, moments))
    take_rows = runtime.row_taker()

    def run(splits: np.ndarray) -> T:
        return runtime.in_float64(kernel, shared, take_rows(moments, splits))

    count = len(moments.count)
    size = runtime.batch_size(16 * moments.gram.nbytes // count, cpu=_SPLITS_ON_A_CORE, most=count)
    return runtime.over_groups(run, count, size)


def linear_params(moments: Moments, weights: Float[np.ndarray, "split feature target"]) -> Params:
    return {"mean": moments.mean, "scale": moments.scale, "weights": weights, "intercept": moments.target_mean}


@functools.cache
def path_kernel(solve: Callable[[Moments, Array], Array], with_pca: bool) -> Callable[[Any, Any], Path]:
    def one_split(shared: tuple[Array, Array], moments: Moments) -> Path:
        strengths, share = shared
        used = jnp.isfinite(moments.scale)
        if with_pca:
            variances, axes = runtime.eigh(moments.gram)
            larger = variances.sum() - jnp.cumsum(variances)  # eigh sorts upward
            used = larger <= share * variances.sum()
            axes = axes * used[None]
            moments = moments._replace(gram=jnp.diag(variances * used), cross=runtime.matmul(axes.T, moments.cross))
        weights = jnp.where(used[None, :, None], solve(moments, strengths), 0.0)
        zeros = ((weights == 0) & used[None, :, None]).sum(axis=1)
        return Path(runtime.matmul(axes[None], weights) if with_pca else weights, used.sum(), zeros)

    return compile_for_splits(one_split)
