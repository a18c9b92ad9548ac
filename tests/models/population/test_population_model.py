"""Tests of the population network and of its uses: conditional sampling, imputation and embeddings."""

import numpy as np
import pandas as pd
import pytest
import torch

from footfall.core.errors import InputError
from footfall.models.population import Population
from footfall.models.population.network import trainer
from footfall.models.population.network.autoregressive import AutoregressivePass, MadeDecoder
from footfall.models.population.network.batches import build_modality_batches
from footfall.models.population.network.mvae import MVAE, SHARED_LATENT_DIM, compute_product_of_experts
from footfall.models.population.schema.encoded_table import EncodedTable
from footfall.models.population.transforms.normal_scores import sort_numeric_columns

ATTRIBUTE_COLUMNS = ["home", "age", "returned"]
# A modality is a group of columns that the model encodes together.
MODALITIES = {"buying": ["orders", "spend", "store"], "who": ATTRIBUTE_COLUMNS}
TOPIC_COLUMNS = [f"topic{i}" for i in range(30)]
RATE_COLUMNS = [f"rate{i}" for i in range(30)]


def make_customer_table(row_count, seed):
    """Return a table of customers, each of whom has one of three unobserved household types.

    The type determines `store` and `home`, and shifts the means of `spend` and `age`. In about 20% of the rows, all
    of `ATTRIBUTE_COLUMNS` are missing.
    """
    rng = np.random.default_rng(seed)
    household_type = rng.integers(3, size=row_count)
    orders = rng.integers(1, 30, row_count)
    table = pd.DataFrame(
        {
            "orders": orders,
            "spend": np.exp(household_type + 0.2 * rng.normal(size=row_count)),
            "store": np.array(["kiosk", "market", "mall"])[household_type],
            "home": np.array(["single", "couple", "family"])[household_type],
            "age": 25 + 12 * household_type + rng.normal(0, 3, row_count),
            "returned": rng.binomial(orders, 0.4) / orders,
        }
    )
    table.loc[rng.random(row_count) < 0.2, ATTRIBUTE_COLUMNS] = None
    return table


@pytest.fixture(scope="module")
def training_table():
    return make_customer_table(900, seed=0)


@pytest.fixture(scope="module")
def population(training_table):
    return Population.fit(training_table, MODALITIES, device="cpu")


@pytest.fixture(scope="module")
def held_out_table():
    return make_customer_table(300, seed=1).dropna()


def test_product_of_experts_adds_precisions_to_prior():
    mean, variance = compute_product_of_experts(
        means=torch.tensor([2.0, -1.0, 99.0]), precisions=torch.tensor([3.0, 1.0, 0.0])
    )
    assert (float(mean), float(variance)) == pytest.approx((1.0, 0.2))


def build_untrained_network(population, table, model_kind):
    """Return a new network with the schema of `population`, and `table` as one batch per modality."""
    schema = population.metadata.model_schema
    network = MVAE(schema, model_kind)
    encoded_table = EncodedTable.from_table(table, schema)
    batches = build_modality_batches(encoded_table, sort_numeric_columns(encoded_table, schema), network)
    return network, [batch.select_rows(torch.arange(len(table))) for batch in batches]


def test_posterior_ignores_missing_and_masked_modalities(population, training_table):
    network, batches = build_untrained_network(population, training_table, "memvae")
    mean, variance = network.compute_posterior(batches, modality_mask=torch.tensor([[0.0], [1.0]]))
    has_attributes = torch.tensor(training_table.home.notna().to_numpy())
    assert (mean[~has_attributes] == 0).all() and (variance[~has_attributes] == 1).all()
    # The shared latent dimensions are followed by 3 private dimensions per modality. The first modality is masked, so
    # its private dimensions keep the prior variance of 1.
    expected = [True] * SHARED_LATENT_DIM + [False] * 3 + [True] * 3
    assert (variance[has_attributes] < 1).all(0).tolist() == expected


@pytest.mark.parametrize(("model_kind", "private_dim"), [("mvae", 0), ("memvae", 3)])
def test_private_latent_affects_only_its_modality(population, held_out_table, model_kind, private_dim):
    network, batches = build_untrained_network(population, held_out_table, model_kind)
    latent = torch.zeros(len(held_out_table), network.latent_dim)
    jacobian = torch.autograd.functional.jacobian(lambda z: network.compute_nll(z, batches).sum(1), latent)
    same_modality = [True] * private_dim
    other_modality = [False] * private_dim
    assert jacobian.any(1).tolist() == [
        [True] * SHARED_LATENT_DIM + same_modality + other_modality,
        [True] * SHARED_LATENT_DIM + other_modality + same_modality,
    ]


def test_held_out_likelihood_selects_model_kind(population, training_table, monkeypatch):
    log_likelihoods = population.report["held_out_log_probability"]
    assert set(log_likelihoods) == {"mvae", "memvae"}
    assert population.metadata.model_kind == max(log_likelihoods, key=log_likelihoods.get)
    monkeypatch.setattr(trainer, "MAX_STEPS", 10)
    for model_kind in log_likelihoods:
        monkeypatch.setattr(
            trainer.MvaeTrainer,
            "estimate_log_likelihood",
            lambda self, *_, best_kind=model_kind: self.network.kind == best_kind,
        )
        refitted_population = Population.fit(training_table[:60], MODALITIES)
        assert refitted_population.metadata.model_kind == model_kind
        assert len(refitted_population.sample(5)) == 5


def test_autoregressive_pass_matches_decoder_forward():
    input_dims = [2, 1, 4]
    decoder = MadeDecoder(context_dim=3, input_dims=input_dims, output_dims=[9, 2, 4])
    inputs = torch.randn(5, 10)
    with torch.no_grad():
        for parameter in decoder.parameters():
            parameter.normal_()
        autoregressive_pass = AutoregressivePass(decoder, context=inputs[:, :3].T)
        outputs = []
        for variable_index, features in enumerate(inputs[:, 3:].split(input_dims, 1)):
            outputs.append(autoregressive_pass.predict(variable_index))
            autoregressive_pass.observe(variable_index)[:] = features.T
        torch.testing.assert_close(torch.cat(outputs).T, decoder(inputs), atol=1e-4, rtol=1e-4)


def test_shared_latent_preserves_correlation_across_modalities(population):
    """Check that the network itself reproduces the correlation between `spend` and `age`.

    The calibration step after training cannot produce this correlation, because it skips numeric columns with missing
    values, such as `age`.
    """
    synthetic = population.sample(5000)
    assert synthetic.spend.corr(synthetic.age, method="spearman") > 0.6


def test_condition_shifts_correlated_columns(population, training_table):
    synthetic = population.sample(1000, given={"home": "family", "orders": "<=10"})
    assert set(synthetic.home) == {"family"} and synthetic.orders.max() <= 10
    expected_spend = training_table.spend[training_table.home == "family"].mean()
    assert synthetic.spend.mean() == pytest.approx(expected_spend, rel=0.15)
    pd.testing.assert_series_equal(synthetic.dtypes, training_table.dtypes)


def test_conditions_accept_missing_present_and_exact_values(population):
    assert population.sample(50, given={"age": None})[ATTRIBUTE_COLUMNS].isna().all(axis=None)
    assert population.sample(50, given={"age": "present"}).age.notna().all()
    synthetic = population.sample(1000, given={"age": 49.5})
    assert (synthetic.age == 49.5).all() and (synthetic.home == "family").mean() > 0.8


@pytest.mark.parametrize(
    ("conditions", "message"),
    [({"home": "famly"}, "Did you mean"), ({"age": ">200"}, "range"), ({"spend": None}, "never missing")],
)
def test_sample_rejects_infeasible_condition(population, conditions, message):
    with pytest.raises(InputError, match=message):
        population.sample(5, given=conditions)


def test_level_probabilities_ignore_target_modality_and_have_lower_log_loss_than_uniform(
    population, held_out_table
):
    probabilities = population.chances(held_out_table, "home")
    without_attributes = held_out_table.drop(columns=ATTRIBUTE_COLUMNS)
    pd.testing.assert_frame_equal(probabilities, population.chances(without_attributes, "home"))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    true_level_probabilities = [probabilities.at[row, home] for row, home in held_out_table.home.items()]
    assert -np.log(true_level_probabilities).mean() < np.log(3) / 2


def test_omitted_modality_is_imputed_with_variation_between_draws(population, held_out_table):
    imputed = population.restore(held_out_table.drop(columns=ATTRIBUTE_COLUMNS), draws=20)
    expected = held_out_table.loc[held_out_table.index.repeat(20)]
    pd.testing.assert_frame_equal(
        imputed.drop(columns=ATTRIBUTE_COLUMNS), expected.drop(columns=ATTRIBUTE_COLUMNS)
    )
    assert (imputed.home == expected.home).mean() > 0.7
    assert 1 < imputed.age.groupby(level=0).std().mean() < 0.8 * held_out_table.age.std()
    return_counts = imputed.returned * imputed.orders
    np.testing.assert_allclose(return_counts, return_counts.round(), atol=1e-4)


@pytest.mark.parametrize(
    "dtypes", [{}, {"home": "category", "age": "float32"}, {"home": object, "age": "Float64"}]
)
def test_imputation_preserves_observed_values_and_dtypes(population, training_table, dtypes):
    table = training_table[training_table.home != "family"][:60]
    table = table.astype(dtypes).assign(note="unchanged").set_axis([7] * 60)
    has_attributes = table.home.notna().to_numpy()
    # Only entirely missing modalities are imputed, so this single missing value must remain missing.
    table.iloc[has_attributes.argmax(), table.columns.get_loc("age")] = np.nan
    imputed = population.restore(table)
    assert imputed.home.notna().all() and "family" in set(imputed.home)
    assert imputed.dtypes.astype(str).equals(table.dtypes.astype(str))
    assert imputed[has_attributes].astype(object).equals(table[has_attributes].astype(object))


def test_out_of_range_input_is_clipped_to_training_range(population, held_out_table):
    actual = population.chances(held_out_table[:5].assign(spend=np.inf), "home")
    expected = population.chances(held_out_table[:5].assign(spend=1e3), "home")
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("call_method", "message"),
    [
        (lambda model, table: model.restore(table.drop(columns="age")), "omit all columns of the modality"),
        (lambda model, table: model.restore(table.assign(store="mal")), "Did you mean 'mall'"),
        (lambda model, table: model.restore(table.assign(spend="much")), "must be numeric"),
        (lambda model, table: model.restore(table.add_prefix("x")), "none of the model's columns"),
        (lambda model, table: model.restore(table, draws=0), "from 1 to"),
        (lambda model, table: model.chances(table, "age"), "not a categorical column"),
        (lambda model, table: model.chances(table, "home", seed=-1), "seed must be an integer >= 0"),
    ],
)
def test_imputation_rejects_invalid_arguments(population, held_out_table, call_method, message):
    with pytest.raises(InputError, match=message):
        call_method(population, held_out_table)


def test_imputation_rejects_model_with_one_modality(held_out_table, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_STEPS", 10)
    population = Population.fit(held_out_table[:20])
    with pytest.raises(InputError, match="--modality"):
        population.restore(held_out_table)
    with pytest.raises(InputError, match="--modality"):
        population.chances(held_out_table, "home")


@pytest.fixture(scope="module")
def wide_table():
    """Return a table with 60 numeric columns that are generated from 3 latent factors.

    The additional column `group` is "a" if the first factor is positive, and "b" otherwise.
    """
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(600, 3))
    table = pd.DataFrame(
        factors @ rng.normal(size=(3, 60)) + rng.normal(size=(600, 60)), columns=TOPIC_COLUMNS + RATE_COLUMNS
    )
    topic_weights = np.exp(table[TOPIC_COLUMNS] / 2)
    table[TOPIC_COLUMNS] = topic_weights.div(topic_weights.sum(axis=1), axis=0)
    table[rng.random(600) < 0.1] = np.nan
    return table.assign(group=np.where(factors[:, 0] > 0, "a", "b"))


@pytest.fixture(scope="module")
def embedded_population(wide_table, tmp_path_factory):
    """Return a population with a 5-dimensional embedding of `wide_table`, after saving and loading it."""
    model_directory = tmp_path_factory.mktemp("embedded")
    Population.fit(wide_table, {"taste": TOPIC_COLUMNS + RATE_COLUMNS}, embed=5).save(model_directory)
    return Population.load(model_directory)


def test_embedding_preserves_correlations_sums_and_missing_fraction(wide_table, embedded_population):
    synthetic = embedded_population.sample(8000)
    assert len(embedded_population.metadata.model_schema.numeric_variables) == 5
    assert synthetic.dtypes.equals(wide_table.dtypes)
    actual, expected = (
        table[TOPIC_COLUMNS + RATE_COLUMNS].rank().corr().to_numpy() for table in (synthetic, wide_table)
    )
    assert np.abs(actual - expected).mean() < 0.2 * np.abs(expected).mean()
    np.testing.assert_allclose(synthetic.dropna()[TOPIC_COLUMNS].sum(axis=1), 1, atol=1e-5)
    assert synthetic.isna().any(axis=1).mean() == pytest.approx(wide_table.topic0.isna().mean(), abs=0.02)


def test_conditions_and_imputation_support_embedded_columns(wide_table, embedded_population):
    assert (embedded_population.sample(100, given={"rate3": ">1", "group": "a"}).rate3 > 1).all()
    complete_rows = wide_table.dropna()
    predicted_groups = embedded_population.chances(complete_rows, "group").idxmax(axis=1)
    assert (predicted_groups == complete_rows.group).mean() > 0.75
    imputed = embedded_population.restore(complete_rows[["group"]])
    np.testing.assert_allclose(imputed[TOPIC_COLUMNS].sum(axis=1), 1, atol=1e-5)
    actual_means, expected_means = (
        table.groupby("group")[RATE_COLUMNS].mean().stack() for table in (imputed, complete_rows)
    )
    assert actual_means.corr(expected_means) > 0.8
    with pytest.raises(InputError, match="must be numeric"):
        embedded_population.restore(complete_rows.assign(rate3="much"))


@pytest.mark.parametrize("row_kind", ["complete", "missing"])
def test_embedding_dimension_may_exceed_row_count(wide_table, row_kind, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_STEPS", 10)
    table = wide_table.dropna()[:6] if row_kind == "complete" else wide_table[wide_table.rate0.isna()][:6]
    population = Population.fit(table, {"taste": TOPIC_COLUMNS + RATE_COLUMNS}, embed=8)
    assert population.sample(20).isna().any().equals(table.isna().any())
    assert population.restore(table.drop(columns="group")).group.notna().all()


def test_point_mass_is_sampled_at_full_precision():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pay": np.where(rng.random(300) < 0.3, np.pi, rng.lognormal(1, 1, 300))})
    synthetic = Population.fit(table).sample(5000)
    assert (synthetic["pay"] == np.pi).mean() == pytest.approx((table["pay"] == np.pi).mean(), abs=0.03)
