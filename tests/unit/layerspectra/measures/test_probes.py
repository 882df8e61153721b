import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split

import layerspectra as ls
from layerspectra.measures.downsampling import downsample_maps
from layerspectra.measures.logistic_regression import LogisticRegression as Logistic


@pytest.fixture(scope="module")
def digits():
    x_train, x_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    return x_train, y_train, x_test, y_test


@pytest.mark.parametrize("features", [20, 400])  # narrower and wider than the preconditioner's rank
def test_solver_reaches_sklearn_optimum(features):
    x, y = make_classification(600, features, n_informative=10, n_classes=4, random_state=0)
    x, penalty = x - x.mean(0), 0.02
    oracle = LogisticRegression(alpha=penalty * len(x), tol=1e-10, max_iter=5000).fit(x, y)
    model = Logistic(torch.from_numpy(x).float(), torch.from_numpy(y), 4)
    model.fit(torch.full((600,), 1 / 600), penalty, max_steps=200, tolerance=0)
    np.testing.assert_allclose(model.weights[:, :-1], oracle.coef_, atol=2e-3)
    np.testing.assert_allclose(model.logits.softmax(0).T, oracle.predict_proba(x), atol=5e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_probe_matches_saga_accuracy_on_digits():
    x, y = load_digits(return_X_y=True)
    folds = list(StratifiedKFold(shuffle=True, random_state=0).split(x, y))
    saga = cross_val_score(LogisticRegression(solver="saga", max_iter=100, random_state=0), x, y, cv=folds)
    accuracies = [ls.fit_probe(x[train], y[train], x[test], y[test]).accuracy for train, test in folds]
    assert np.mean(accuracies) >= saga.mean() - 0.005


def test_interval_is_wilson_interval(digits):
    score, y_test = ls.fit_probe(*digits), digits[3]
    wilson = binomtest(round(score.accuracy * len(y_test)), len(y_test)).proportion_ci(method="wilson")
    assert score.interval == pytest.approx(tuple(wilson))


def make_two_gaussians(seed, samples, features):
    """Return samples of two unit Gaussians at distance 2, for which the Bayes accuracy is Phi(1)."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=samples)
    x = rng.standard_normal((samples, features))
    x[:, 0] += 2 * y
    return x, y


def test_probe_approaches_bayes_accuracy():
    score = ls.fit_probe(*make_two_gaussians(0, 4000, 20), *make_two_gaussians(1, 20_000, 20))
    assert score.accuracy == pytest.approx(norm.cdf(1), abs=0.01)


def test_probe_overfits_less_than_converged_fit():
    train, test = make_two_gaussians(0, 600, 300), make_two_gaussians(1, 5000, 300)
    assert ls.fit_probe(*train, *test).accuracy > LogisticRegression().fit(*train).score(*test) + 0.01


def test_high_variance_noise_feature_does_not_mask_signal():
    (x, y), (x_test, y_test) = make_two_gaussians(0, 3000, 10), make_two_gaussians(1, 5000, 10)
    scale = np.array([1] * 9 + [1000])
    assert ls.fit_probe(x * scale, y, x_test * scale, y_test).accuracy > norm.cdf(1) - 0.02


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.floats(-1e6, 1e6))
def test_accuracy_is_invariant_to_scale_offset_and_feature_order(digits, seed, scale, offset):
    x_train, y_train, x_test, y_test = digits
    order = np.random.default_rng(seed).permutation(64)
    transformed = [(x[:, order] + offset) * scale for x in (x_train, x_test)]
    accuracy = ls.fit_probe(transformed[0], y_train, transformed[1], y_test).accuracy
    assert accuracy == pytest.approx(ls.fit_probe(*digits).accuracy, abs=0.005)


def test_fit_is_independent_of_test_split(digits):
    x_train, y_train, x_test, y_test = digits
    halves = [ls.fit_probe(x_train, y_train, x_test[i::2], y_test[i::2]) for i in (0, 1)]
    assert halves[0].penalty == halves[1].penalty
    assert ls.fit_probe(*digits).accuracy == pytest.approx((halves[0].accuracy + halves[1].accuracy) / 2)


def test_inputs_and_rng_state_are_not_modified(digits):
    originals, rng_state = [array.copy() for array in digits], torch.get_rng_state()
    ls.fit_probe(*digits)
    assert all(map(np.array_equal, digits, originals))
    assert torch.equal(rng_state, torch.get_rng_state())


def test_string_labels_and_single_sample_classes_are_accepted():
    assert (
        ls.fit_probe([[0.0], [1.0]], ["cat", "dog"], [[0.1], [0.9], [0.8]], ["cat", "dog", "emu"]).accuracy
        == 2 / 3
    )


def test_constant_features_predict_majority_class():
    assert ls.fit_probe(np.full((5, 3), 0.1), [0, 1, 1, 1, 2], np.ones((4, 3)), [1, 1, 1, 0]).accuracy == 0.75


def test_pooling_downsamples_but_never_upsamples():
    maps = torch.arange(64.0).view(1, 1, 8, 8)
    assert torch.equal(downsample_maps(maps, 4, "pool"), maps.view(1, 1, 4, 2, 4, 2).mean((3, 5)))
    assert downsample_maps(torch.ones(1, 1, 2, 8), 4, "pool").shape == (1, 1, 2, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(3), [0, 1, 1], np.eye(2), [0, 1]), "3 features but x_test has 2"),
        ((np.eye(3), [0, 1], np.eye(3), [0, 1, 1]), r"y_train must have shape \(3,\)"),
        ((np.eye(2), [1, 1], np.eye(2), [0, 1]), "single class"),
        ((np.eye(2), [None, 1], np.eye(2), [0, 1]), "missing"),
        ((np.eye(2), [0.5, 1], np.eye(2), [0, 1]), "fractions"),
        ((np.eye(2), [0, 1], np.eye(2), ["0", "1"]), "no label in common"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ls.LayerSpectraError, match=message):
        ls.fit_probe(*arguments)
