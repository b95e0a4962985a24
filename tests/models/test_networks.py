import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cdms_jax as cdms
from cdms_jax.evaluation.metrics import median
from cdms_jax.evaluation.settings import TrainSettings
from cdms_jax.io import journal
from cdms_jax.models.networks import draws, layers, trainer
from cdms_jax.workflows.train import open_scan, train_on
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
    run = train(seeds=5, epochs=60)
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
    assert trainer.program_for(run.predictor.model.module(1), (5,), 128).run._cache_size() == 1


@pytest.mark.parametrize(
    "model",
    [{"name": "conv_gru", "filters": 8, "units": 8}, {"name": "large", "batch_norm": False}],
    ids=["conv_gru", "large"],
)
def test_other_architectures_learn_and_reload(table, model, tmp_path):
    run = cdms.train(table, model=model, trainer={"epochs": 80, "learning_rate": 0.02}, split={"inner_folds": 0})
    assert run.metrics["rmse_mm"]["validation"][0] < table["y"].std() / 4
    assert cdms.load(run.save(tmp_path / "run")).predict(table)["y_pred"].equals(run.predictions["y_pred"])


def test_a_diverged_seed_is_reported_and_spoils_no_other(monkeypatch, caplog):
    healthy, event_numbers = train(seeds=3), trainer.program_for

    def poisoned(*key):
        program = event_numbers(*key)

        def start(shared, seeds):
            state = program.start(shared, seeds)
            return state._replace(weights=jnp.where((seeds == 1)[:, None], jnp.nan, state.weights))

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
    unbroken, put, epochs = train_on(open_scan(TABLE), settings), journal.Journal.put, []

    def interrupted(self, name, value):
        put(self, name, value)
        epochs.append(int(value[0]))
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(journal, "_SECONDS_BETWEEN_SAVES", -1)
    monkeypatch.setattr(journal.Journal, "put", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train_on(open_scan(TABLE), settings, journal.Journal(tmp_path))
    resumed = train_on(open_scan(TABLE), settings, journal.Journal(tmp_path))
    assert epochs == [50, 100, 150, 170]
    assert resumed.metrics == unbroken.metrics
    jax.tree.map(np.testing.assert_array_equal, resumed.history, unbroken.history)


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


def test_batch_norm_is_that_of_flax_with_its_gradients():
    x = jnp.asarray(np.random.default_rng(0).normal(5, 2, (4, 16)), jnp.float32)
    ours, theirs = layers.BatchNorm(), nn.BatchNorm(False, axis=0, momentum=0.9, use_fast_variance=False)
    variables = jax.tree.map(lambda leaf: leaf + jnp.arange(4) / 3, theirs.init(jax.random.key(0), x))

    def everything(module, **options):
        def loss(params, x):
            output, updated = module.apply(variables | {"params": params}, x, mutable="batch_stats", **options)
            return jnp.sin(output).sum(), updated

        return jax.value_and_grad(loss, (0, 1), has_aux=True)(variables["params"], x)

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), everything(ours, training=True), everything(theirs)
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    kept = np.asarray(draws.dropout_factors((200, 200), jnp.float32(0.3), jnp.uint32(5)))
    assert ((kept == 0).mean(), kept.mean()) == pytest.approx((0.3, 1.0), abs=0.01)
    assert abs(np.corrcoef(kept[:, 1:].ravel(), kept[:, :-1].ravel())[0, 1]) < 0.02
