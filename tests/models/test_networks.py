import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import cdms_jax as cdms
from cdms_jax.evaluation.metrics import median
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io import journal
from cdms_jax.models.base import Estimate
from cdms_jax.models.networks import draws, trainer
from cdms_jax.models.networks.learner import Learner
from cdms_jax.models.networks.losses import loss_of
from cdms_jax.models.networks.mlp import Perceptron
from cdms_jax.models.networks.optimizers import update_rule
from cdms_jax.models.networks.packing import Packing
from cdms_jax.models.networks.rates import Rates
from cdms_jax.workflows.scan import open_scan
from cdms_jax.workflows.train import material_of, train_on
from tests import samples

TABLE = samples.linear_table()
SETTINGS = {"features": samples.own_features(TABLE), "split": {"inner_folds": 0}, "model": "dnn2"}


def train(epochs=30, learning_rate=0.02, patience=None, **settings):
    return cdms.train(
        TABLE, **SETTINGS | settings, trainer={"epochs": epochs, "learning_rate": learning_rate, "patience": patience}
    )


def test_dnn2_and_dnn5_behave_as_published(scan):
    options = {"features": "reduced", "seeds": 5, "split": {"inner_folds": 0}, "align_clocks": False}
    two, five = (cdms.train(scan, model=name, **options).metrics["rmse_mm"] for name in ("dnn2", "dnn5"))
    assert 1.3 < median(two["validation"]) < 1.65
    assert 1.4 < median(two["held_out"]) < 2.2
    assert median(five["validation"]) < 2.1
    assert 3.5 < median(five["held_out"]) < 6.5


def test_a_seed_does_not_depend_on_its_neighbours():
    many, alone = train(seeds=7), train(first_seed=6)
    assert len(set(many.metrics["rmse_mm"]["held_out"])) == 7
    np.testing.assert_allclose(many.history["validation"][6], alone.history["validation"][0], rtol=1e-5)
    assert many.metrics["rmse_mm"]["held_out"][6] == pytest.approx(alone.metrics["rmse_mm"]["held_out"][0], rel=1e-5)


def test_each_seed_keeps_its_own_best_epoch():
    run = train(seeds=4, epochs=60)
    np.testing.assert_array_equal(run.history["best_epoch"], run.history["validation"].argmin(axis=1))
    np.testing.assert_allclose(run.metrics["rmse_mm"]["validation"], run.history["validation"].min(axis=1), rtol=1e-4)
    assert len(set(run.history["best_epoch"])) > 1


def test_patience_stops_a_seed():
    history = train(epochs=400, patience=3, seeds=2).history
    assert np.isfinite(history["validation"]).sum(axis=1).tolist() == (history["best_epoch"] + 4).tolist()


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_penalty_shrinks_the_weights(penalty):
    def size(value):
        return np.abs(
            train(model={"name": "dnn2", penalty: value}).predictor.params["variables"]["params"]["Linear_0"]["kernel"]
        ).sum()

    assert size(0.5) < size(0.0) / 2


def test_a_sweep_over_rates_compiles_once():
    trainer.program_for.cache_clear()
    for rate, dropout, l2 in ((0.01, 0.5, 0.0), (0.02, 0.0, 0.1)):
        run = train(2, rate, model={"name": "mlp", "dropout": dropout, "l2": l2})
    assert trainer.program_for.cache_info().misses == 1
    learner = Learner(run.predictor.model.for_prediction(), (5,), 1, 128, "adam", "constant", "rmse")
    assert trainer.program_for(learner).run._cache_size() == 1


@pytest.mark.parametrize(
    "model",
    [{"name": "conv_gru", "filters": 8, "units": 8}, {"name": "large", "batch_norm": False}],
    ids=["conv_gru", "large"],
)
def test_other_architectures_learn_and_reload(table, model, tmp_path):
    run = cdms.train(table, model=model, trainer={"epochs": 80, "learning_rate": 0.02}, split={"inner_folds": 0})
    assert run.metrics["rmse_mm"]["validation"][0] < table["y"].std() / 4
    predicted = cdms.load(run.save(tmp_path / "run")).predict(table)
    np.testing.assert_allclose(predicted["y_pred"], run.predictions["y_pred"], atol=1e-4)  # float32, in other batches


def test_a_diverged_seed_is_reported_and_spoils_no_other(monkeypatch, caplog):
    healthy = train(seeds=3)
    program_for = trainer.program_for

    def poisoned(*key):
        program = program_for(*key)

        def start(shared, splits):
            state = program.start(shared, splits)
            weights = jnp.where((splits.seed == 1)[:, None], jnp.nan, state.learned.weights)
            return state._replace(learned=state.learned._replace(weights=weights))

        return program._replace(start=start)

    monkeypatch.setattr(trainer, "program_for", poisoned)
    run = train(seeds=3)
    first, _, last = healthy.metrics["rmse_mm"]["held_out"]
    assert run.metrics["rmse_mm"]["held_out"] == [pytest.approx(first), None, pytest.approx(last)]
    assert "Seed 1 diverged" in caplog.text
    assert run.predict(TABLE)["y_pred"].notna().all()
    with pytest.raises(cdms.CdmsError, match="diverged for every seed"):
        train(first_seed=1)


def test_stopped_training_resumes_with_the_same_result(tmp_path, monkeypatch):
    settings = TrainSettings.from_mapping(SETTINGS | {"seeds": 2, "trainer": {"epochs": 170}})
    unbroken, put, epochs = train_on(material_of(open_scan(TABLE), settings)), journal.Journal.put, []

    def interrupted(self, name, value):
        put(self, name, value)
        epochs.append(int(value[0]))
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(journal, "_SECONDS_BETWEEN_SAVES", -1)
    monkeypatch.setattr(journal.Journal, "put", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_on(material_of(open_scan(TABLE), settings), journal.Journal(tmp_path))
    resumed = train_on(material_of(open_scan(TABLE), settings), journal.Journal(tmp_path))
    assert epochs == [50, 100, 150, 170]
    assert resumed.metrics == unbroken.metrics
    jax.tree.map(np.testing.assert_array_equal, resumed.history, unbroken.history)


def test_training_resumed_in_groups_of_another_size_mixes_up_no_seeds(tmp_path, monkeypatch):
    settings = TrainSettings.from_mapping(SETTINGS | {"seeds": 7, "trainer": {"epochs": 30}})
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN_SAVES", -1)
    first = train_on(material_of(open_scan(TABLE), settings), journal.Journal(tmp_path))
    monkeypatch.setattr(trainer, "_MOST_SPLITS_ON_A_CORE", 2)
    second = train_on(material_of(open_scan(TABLE), settings), journal.Journal(tmp_path))
    np.testing.assert_allclose(second.history["validation"], first.history["validation"], rtol=1e-5)


def test_a_gaussian_head_learns_which_events_are_noisy():
    table = samples.linear_table(each=400, features=1, noise=0.0)
    is_noisy = np.arange(len(table)) % 2
    table["f0"] += np.random.default_rng(0).normal(size=len(table)) * np.where(is_noisy, 3.0, 0.6)
    table["f1"] = is_noisy
    model = {"name": "dnn2", "dropout": 0, "batch_norm": False}
    trainer = {"name": "gaussian", "epochs": 150, "learning_rate": 0.02, "optimizer": "adamw", "schedule": "cosine"}
    run = cdms.train(table, model=model, features=["f0", "f1"], trainer=trainer, split={"inner_folds": 0})
    events = run.predictions.assign(error=lambda rows: rows["y_pred"] - rows["y"]).query("split == 'learning'")
    sigma, error = (events[name].pow(2).groupby(events["f1"]).mean() ** 0.5 for name in ("y_sigma", "error"))
    assert error[1] > 2.5 * error[0]
    np.testing.assert_allclose(sigma, error, rtol=0.25)


def test_the_preset_update_is_that_of_optax():
    """With the penalties as part of the loss, and weight decay on the kernels only."""
    params = {"bias": jnp.array([0.5, -1.0]), "kernel": jnp.array([[1.0, -2.0], [0.3, 4.0]])}
    packing = Packing(params)
    rates = Rates(learning_rate=0.1, weight_decay=0.2, huber_mm=1, dropout=0, l1=0.03, l2=0.05)
    rates = jax.tree.map(jnp.float32, rates)
    ours = update_rule("adamw", "cosine", rates, jnp.int32(6), packing)
    theirs = optax.adamw(optax.cosine_decay_schedule(0.1, 6), weight_decay=0.2, mask={"bias": False, "kernel": True})

    def loss(params, penalty):
        kernel = params["kernel"]
        return jnp.sin(kernel @ params["bias"]).sum() + penalty * (0.03 * abs(kernel) + 0.05 * kernel**2).sum()

    def descended(rule, slope, values):
        def step(carry, _):
            change, state = rule.update(slope(carry[0]), carry[1], carry[0])
            return (optax.apply_updates(carry[0], change), state), None

        return jax.lax.scan(step, (values, rule.init(values)), length=6)[0][0]

    weights = descended(ours, jax.grad(lambda flat: loss(packing.unpacked(flat), 0)), packing.packed(params))
    expected = descended(theirs, jax.grad(lambda tree: loss(tree, 1)), params)
    np.testing.assert_allclose(weights, packing.packed(expected), atol=1e-5)


@pytest.mark.parametrize(("loss", "expected"), [("rmse", 13**0.5), ("mse", 13), ("huber", (4 + 6 + 0.5) / 2)])
def test_losses(loss, expected):
    estimate = Estimate(jnp.array([[3.0, -4.0], [0.0, 1.0]]))
    assert loss_of(loss, estimate, jnp.zeros((2, 2)), Rates(0, 0, 2.0, 0, 0, 0)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adamv"}, "Did you mean adam"),
        ({"weight_decay": 0.1}, "no effect without trainer.optimizer=adamw"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.2}, "no effect with your own optimizer"),
        ({"loss": lambda predicted, true: predicted - true}, "must return a scalar"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, message):
    with pytest.raises(cdms.CdmsError, match=message):
        cdms.train(TABLE, **SETTINGS, trainer=settings)


def test_learning_curves_go_to_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    run = cdms.train(TABLE, **SETTINGS, trainer={"epochs": 4, "tensorboard": True})
    (log,) = (run.save(tmp_path / "run") / "tensorboard").iterdir()
    data, points = log.read_bytes(), {}
    while data:  # each record is a length, its checksum, an event and its checksum
        length = int.from_bytes(data[:8], "little")
        event, data = events.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        points |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert [points["rmse_mm/validation", epoch] for epoch in (1, 2, 3, 4)] == run.history["validation"][0].tolist()


def test_the_generator_for_stock_layers_is_uniform_and_its_streams_are_independent():
    key = draws.key_of(jnp.uint32(3))
    keys = [key, jax.random.fold_in(key, 0), *jax.random.split(key), draws.key_of(jnp.uint32(4))]
    values = np.array([jax.random.uniform(one, (20_000,)) for one in keys])
    assert min(stats.kstest(row, "uniform").pvalue for row in values) > 1e-3
    assert np.abs(np.corrcoef([*values, np.roll(values[0], 1)]) - np.eye(6)).max() < 0.03


def test_batches_hold_each_event_at_most_once_and_change_with_the_salt():
    orders = [
        np.asarray(draws.shuffled_batches(draws.scramble(jnp.uint32(salt)), jnp.int32(1000), most_steps=8, size=128))[
            :7
        ]
        for salt in range(1, 30)
    ]
    assert all(len(np.unique(order)) == 896 and order.max() < 1000 for order in orders)
    assert len(np.unique(orders)) == 1000
    assert len(np.intersect1d(orders[0][0], orders[1][0])) < 40


def test_the_tuned_layers_give_the_values_and_gradients_of_flax():
    random = np.random.default_rng(0)
    x = jnp.asarray(random.normal(1, 2, (16, 3)), jnp.float32)
    noise = draws.Noise(jnp.float32(0.25), jnp.uint32(7))
    ours = Perceptron((4, 4), 1, batch_norm=True)
    variables = jax.tree.map(lambda leaf: leaf + random.uniform(size=leaf.shape), ours.init(jax.random.key(0), x, None))

    def tuned(params):
        output, updated = ours.apply(variables | {"params": params}, x, noise, mutable="batch_stats")
        return jnp.sin(output).sum(), updated["batch_stats"]

    def stock(params):
        hidden, statistics = x, {}
        for layer, name in enumerate(("BatchNorm_0", "BatchNorm_1")):
            own = {"params": params[name], "batch_stats": variables["batch_stats"][name]}
            norm = nn.BatchNorm(False, momentum=0.9, use_fast_variance=False)
            hidden, updated = norm.apply(own, hidden @ params[f"Linear_{layer}"]["kernel"].T, mutable="batch_stats")
            kept = draws.dropout_factors((4, 16), noise.dropout, draws.derive(noise.salt, layer))
            hidden = nn.leaky_relu(hidden) * kept.T
            statistics[name] = updated["batch_stats"]
        return jnp.sin(hidden @ params["output"]["kernel"].T + params["output"]["bias"][0]).sum(), statistics

    results = [jax.jit(jax.value_and_grad(loss, has_aux=True))(variables["params"]) for loss in (tuned, stock)]
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4), *results)


def test_dropout_drops_its_share_and_keeps_the_mean():
    kept = np.asarray(draws.dropout_factors((200, 200), jnp.float32(0.3), jnp.uint32(5)))
    assert ((kept == 0).mean(), kept.mean()) == pytest.approx((0.3, 1.0), abs=0.01)
    assert abs(np.corrcoef(kept[:, 1:].ravel(), kept[:, :-1].ravel())[0, 1]) < 0.02
