"""Users' own Flax modules, `Model` subclasses and scikit-learn regressors, through the Python API."""

import copy
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import cdms_jax as cdms
from cdms_jax import runtime
from cdms_jax.io import journal
from cdms_jax.models.networks.draws import Noise
from cdms_jax.models.networks.own import OwnNetwork
from cdms_jax.models.own import estimator
from cdms_jax.workflows.scan import open_scan
from cdms_jax.workflows.train import material_of, train_on
from tests import samples

TABLE = samples.linear_table()
FEATURES = samples.own_features(TABLE)


class Net(nn.Module):
    widths: list
    leak: float = 0.1

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(2, (3,))(x[..., None]).reshape(len(x), -1)
        for width in self.widths:
            x = nn.leaky_relu(nn.BatchNorm(not train, momentum=0.9)(nn.Dense(width)(x)), self.leak)
            x = nn.Dropout(0.1, deterministic=not train)(x)
        return nn.Dense(1, name="last")(x)


class Constant(nn.Module):
    columns: int = 1

    @nn.compact
    def __call__(self, x, *, train):
        return jnp.full((len(x), self.columns), self.param("level", nn.initializers.zeros, ()))


class Normed(nn.Module):
    """Its subclasses name their arguments in other ways."""

    @nn.compact
    def layers(self, x, train):
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(nn.BatchNorm(not train)(x)))

    def __call__(self, x, is_learning):
        return self.layers(x, is_learning)


class WithMask(Normed):
    def __call__(self, x, mask=1.0, train=False):
        return self.layers(x * mask, train)


class Deterministic(Normed):
    def __call__(self, x, deterministic):
        return self.layers(x, not deterministic)


class OnlyMask(Normed):
    def __call__(self, x, mask=None):
        return self.layers(x, False)


class Backward(Normed):
    def __call__(self, x, frozen):
        return self.layers(x, not frozen)


class NeverDone(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(1)(nn.BatchNorm(use_running_average=False)(x))


class Sowing(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        self.sow("losses", "size", (x**2).mean())
        return nn.Dense(1)(x)


class Centring(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(1)(x - x.mean(axis=0, keepdims=True))


@dataclass(frozen=True)
class Line(cdms.Model):
    column: int = 0

    def fit(self, data):
        events = [data.train_events(split) for split in range(len(data.seeds))]
        return cdms.Fit({"line": np.array([np.polyfit(data.x[some, self.column], data.y[some], 1) for some in events])})

    def predict(self, params, x):
        return cdms.Estimate(x[:, self.column, None] * params["line"][:1] + params["line"][1:])

    def describe(self, fit, names, targets):
        return [
            f"A line in <{names[self.column]}>.",
            cdms.Listing("Its slopes.", {"slope": fit.params["line"][:, 0, 0]}),
        ]


def layerwise_optimizer():
    """Its state holds a random key, bfloat16, and masked parts of the parameters' tree."""
    hidden = optax.adamw(optax.cosine_decay_schedule(0.03, 400), mu_dtype=jnp.bfloat16)
    rules = {"hidden": hidden, "last": optax.sgd(0.02, momentum=0.9)}
    by_layer = optax.multi_transform(
        rules, lambda tree: {name: "last" if name == "last" else "hidden" for name in tree}
    )
    return optax.chain(optax.add_noise(1e-6, 0.5, 0), by_layer)


NET_SETTINGS = cdms.TrainSettings(
    model=Net([16]),
    features=tuple(FEATURES),
    seeds=2,
    split=cdms.Split(inner_folds=2),
    trainer=cdms.Trainer(100, optimizer=layerwise_optimizer(), loss=lambda guess, true: abs(guess - true).mean()),
)


@pytest.fixture(scope="module")
def net_run(tmp_path_factory):
    run = cdms.train(TABLE, NET_SETTINGS)
    return run, run.save(tmp_path_factory.mktemp("own") / "net")


def test_an_own_module_resumes_with_the_same_result(net_run, tmp_path, monkeypatch):
    put = journal.Journal.put

    def stop_once_saved(self, name, value):
        put(self, name, value)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(journal, "_SECONDS_BETWEEN_SAVES", -1)
        patch.setattr(journal.Journal, "put", stop_once_saved)
        with pytest.raises(KeyboardInterrupt):
            train_on(material_of(open_scan(TABLE), NET_SETTINGS), journal.Journal(tmp_path))
    assert any(tmp_path.glob("*.npz"))
    assert (
        train_on(material_of(open_scan(TABLE), NET_SETTINGS), journal.Journal(tmp_path)).metrics == net_run[0].metrics
    )


def test_a_module_of_stock_layers_learns_with_a_layerwise_optimizer(net_run):
    run, folder = net_run
    first, second = run.metrics["rmse_mm"]["held_out"]
    assert first != second
    assert max(first, second) < 2
    assert run.predictor.params["variables"]["batch_stats"]["BatchNorm_0"]["mean"].any()
    assert "Learning curves" in (folder / "report.html").read_text()


@pytest.mark.parametrize("model", [Net([16]), Net], ids=["object", "class"])
def test_a_run_predicts_once_its_model_is_named_again(net_run, model):
    run, folder = net_run
    assert cdms.load(folder, model=model).predict(TABLE)["y_pred"].equals(run.predict(TABLE)["y_pred"])


def test_a_run_names_no_code_and_opens_without_its_model(net_run):
    run, folder = net_run
    assert not any(__name__.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    opened = cdms.load(folder)
    assert opened.metrics == run.metrics
    with pytest.raises(cdms.CdmsError, match="your own model Net"):
        opened.predict(TABLE)


@pytest.mark.parametrize(
    ("model", "message"),
    [(Net([16], leak=0.2), "gives other positions"), (Net([8]), "cannot use its weights"), (Line(), "cannot use")],
)
def test_another_model_than_the_trained_one_is_refused(net_run, model, message):
    with pytest.raises(cdms.CdmsError, match=rf"trained with Net\(widths=\[16\], leak=0.1\).*{message}"):
        cdms.load(net_run[1], model=model)


def test_an_own_loss_and_schedule_decide_the_fit():
    """A constant goes to the quantile that the loss asks for, and stays where the rate has fallen to zero."""

    def upper_quartile(predicted, true):
        return jnp.maximum(0.75 * (true - predicted), 0.25 * (predicted - true)).mean()

    rate = optax.piecewise_constant_schedule(0.1, {2: 0.0})
    trainer = {"epochs": 3, "loss": upper_quartile, "optimizer": optax.sgd, "learning_rate": rate}
    shifted = TABLE.assign(y=TABLE["y"] + 100)
    run = cdms.train(shifted, model=Constant(), features=FEATURES, trainer=trainer, split={"inner_folds": 0})
    assert run.predictor.params["variables"]["params"]["level"] == pytest.approx([2 * 0.1 * 0.75])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Constant(3), r"must return an array \(event, target\)"),
        (nn.Dense(1), r"__call__\(self, x, train\)"),
        (NeverDone(), "updates its batch_stats when train is False"),
        (Backward(), "when train is False"),
        (OnlyMask(), r"__call__\(self, x, train\)"),
        (Sowing(), "adds to its collection losses"),
        (Centring(), "differently beside other events"),
        (Constant, "Give an object"),
        (3.5, "not float"),
    ],
)
def test_what_is_no_model_is_refused(model, message):
    with pytest.raises(cdms.CdmsError, match=message):
        cdms.train(TABLE, model=model, features=FEATURES, trainer={"epochs": 1})


def test_the_stored_predictions_are_those_of_the_compiled_model():
    """As earlier releases stored them. In bfloat16, one operation at a time rounds otherwise."""

    class Narrow(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return 30 * nn.Dense(1, dtype=jnp.bfloat16)(nn.gelu(nn.Dense(32, dtype=jnp.bfloat16)(x)))

    run = cdms.train(TABLE, model=Narrow(), features=FEATURES, trainer={"epochs": 1}, split={"inner_folds": 0})
    params = runtime.take(run.predictor.params, 0)
    compiled = runtime.in_float64(jax.jit(run.predictor.model.predict), params, run.history["probe_features"][0])
    np.testing.assert_array_equal(run.history["probe_positions"][0], compiled.position)


@pytest.mark.parametrize("model", ["ols", Line()], ids=["built_in", "own"])
def test_a_run_can_be_sent_to_another_process(model):
    run = cdms.train(TABLE, model=model, features=FEATURES)
    predicted = run.predict(TABLE)
    assert ForkingPickler.dumps(run)
    assert copy.deepcopy(run).predict(TABLE).equals(predicted)


def test_code_that_is_edited_between_trainings_is_not_taken_for_the_old():
    """As in a notebook, the module and the loss stay the same objects while what they read changes."""
    notebook = {"offset": 0.0, "direction": 1.0}

    class Shifted(Constant):
        def __call__(self, x, *, train):
            return super().__call__(x, train=train) + notebook["offset"]

    def rising_or_falling(predicted, true):
        return notebook["direction"] * predicted.mean()

    trainer = {"epochs": 1, "batch_size": 1000, "learning_rate": 1.0, "loss": rising_or_falling}
    settings = {"model": Shifted(), "features": FEATURES, "trainer": trainer, "split": {"inner_folds": 0}}
    before = cdms.train(TABLE, **settings)
    assert before.predict(TABLE)["y_pred"].to_numpy() == pytest.approx(-1, abs=1e-3)
    notebook |= {"offset": -20.0, "direction": -1.0}
    after = cdms.train(TABLE, **settings)
    for table in (after.predictions, after.predict(TABLE)):
        assert table["y_pred"].to_numpy() == pytest.approx(-19, abs=1e-3)
    with pytest.raises(cdms.CdmsError, match="edited since its training"):
        before.predict(TABLE)


@pytest.mark.parametrize("module", [WithMask(), Deterministic()], ids=["train", "deterministic"])
def test_the_flag_for_training_goes_to_the_argument_that_is_named_for_it(module):
    x = jnp.array(TABLE[FEATURES][::40], jnp.float32)
    plain, named = OwnNetwork(own=Normed()), OwnNetwork(own=module)
    variables = plain.init(jax.random.key(0), x, 1)
    for noise in (None, Noise(0.0, jnp.uint32(1))):
        np.testing.assert_array_equal(named.apply(variables, x, noise)[0], plain.apply(variables, x, noise)[0])


def test_a_subclass_of_model_is_evaluated_described_saved_and_loaded(tmp_path):
    run = cdms.train(TABLE, model=Line(2), features=FEATURES, seeds=2)
    ols = cdms.train(TABLE, model=cdms.models.Ols(), features=["f2"], seeds=2)
    assert run.metrics["inner_rmse_mm"] == pytest.approx(ols.metrics["inner_rmse_mm"])
    assert "A line in &lt;f2&gt;." in (run.save(tmp_path / "run") / "report.html").read_text()
    np.testing.assert_allclose(
        cdms.load(tmp_path / "run", model=Line).predict(TABLE)["y_pred"], ols.predictions["y_pred"]
    )


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("fit", cdms.Fit({"line": np.ones((1, 2, 1))}), r"first axis over the 7 splits, but \['line'\]"),
        ("fit", {}, "must return Fit"),
        ("predict", cdms.Estimate(np.ones(7)), r"\(event, target\), here \(7, 1\)"),
        ("predict", np.ones((7, 1)), "must return an Estimate"),
    ],
)
def test_a_subclass_that_returns_the_wrong_thing_is_refused(method, result, message):
    wrong = type("Wrong", (Line,), {method: lambda *_: result})
    with pytest.raises(cdms.CdmsError, match=message):
        cdms.train(TABLE, model=wrong(), features=FEATURES)


def test_a_regressor_gets_the_splits_and_error_bars_of_ours_and_is_never_pickled(tmp_path, monkeypatch):
    monkeypatch.setattr(estimator, "_MOST_OTHERS_KEPT", 4)  # so that some fits are remembered, or made again
    linear = pytest.importorskip("sklearn.linear_model")
    table = TABLE.assign(x=TABLE["y"] ** 2 / 50)
    theirs, ours = (
        cdms.train(table, model=model, features=FEATURES, seeds=2, split="leave_one_out")
        for model in (linear.Ridge(alpha=3), cdms.models.Ridge(alpha=3))
    )
    columns = ["x_pred", "y_pred", "y_sigma"]
    np.testing.assert_allclose(theirs.predictions[columns], ours.predictions[columns], rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(theirs.fiducial(20), ours.fiducial(20), atol=1e-6)
    new = table.assign(f0=table["f0"].where(table.index > 0) + 0.01)
    np.testing.assert_allclose(theirs.predict(new)[columns], ours.predict(new)[columns], rtol=1e-6, atol=1e-8)
    opened = cdms.load(theirs.save(tmp_path / "run"))
    assert (opened.metrics, opened.settings["model"]["alpha"]) == (theirs.metrics, 3)
    with pytest.raises(cdms.CdmsError, match="only the evaluation is saved"):
        opened.predict(table)
    with pytest.raises(cdms.CdmsError, match=r"run: Of Ridge, .* only the evaluation is saved"):
        cdms.load(tmp_path / "run", model=linear.Ridge(alpha=3))


def test_a_random_regressor_repeats_with_its_seed():
    trees = pytest.importorskip("sklearn.tree")
    first, second = (cdms.train(TABLE, model=trees.ExtraTreeRegressor(), features=FEATURES) for _ in range(2))
    assert first.metrics == second.metrics
    assert first.exhibits()[-1].heights.sum() == pytest.approx(1)
