"""scikit-learn and SciPy on the minimal example plugin's tensors, against their NumPy results.

SciPy takes other arrays only if a variable was set before its import, so both
run in a process of their own.
"""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import numpy as np
import pytest

import tensorplug as tp
from paths import ROOT

pytestmark = [pytest.mark.peers, pytest.mark.falls_back("* on minimal:*")]

ESTIMATORS = [
    ("decomposition.PCA", {"n_components": 3, "svd_solver": "full"}),
    ("decomposition.PCA", {"n_components": 0.9, "svd_solver": "covariance_eigh", "whiten": True}),
    (
        "decomposition.PCA",
        {
            "n_components": 2,
            "svd_solver": "randomized",
            "power_iteration_normalizer": "QR",
            "random_state": 0,
        },
    ),
    ("linear_model.Ridge", {"solver": "svd", "alpha": 0.5}),
    ("discriminant_analysis.LinearDiscriminantAnalysis", {}),
]
METHODS = ["transform", "predict", "predict_proba", "score_samples"]
ATTRIBUTES = ["components_", "explained_variance_", "coef_", "intercept_"]

# Each gets two samples of positive numbers.
FUNCTIONS = {
    "logsumexp": lambda scipy, x, y: scipy.special.logsumexp(x * 300, axis=1, b=y),
    "softmax": lambda scipy, x, y: scipy.special.softmax(x, axis=0),
    "log_softmax": lambda scipy, x, y: scipy.special.log_softmax(x, axis=1),
    "rel_entr": lambda scipy, x, y: scipy.special.rel_entr(x, y),
    "xlogy": lambda scipy, x, y: scipy.special.xlogy(x, y),
    "gammaln": lambda scipy, x, y: scipy.special.gammaln(x),
    "gmean": lambda scipy, x, y: scipy.stats.gmean(x, weights=y),
    "zscore": lambda scipy, x, y: scipy.stats.zscore(x, axis=1),
    "skew": lambda scipy, x, y: scipy.stats.skew(x),
    "kurtosis": lambda scipy, x, y: scipy.stats.kurtosis(x, bias=False),
    "entropy": lambda scipy, x, y: scipy.stats.entropy(x, y),
    "rankdata": lambda scipy, x, y: scipy.stats.rankdata(x // 0.5, axis=0),
    "pearsonr": lambda scipy, x, y: scipy.stats.pearsonr(x, y),
    "ttest_ind": lambda scipy, x, y: scipy.stats.ttest_ind(x, y, equal_var=False),
}


def start_worker(plugins):
    os.environ["SCIPY_ARRAY_API"] = "1"
    # SciPy makes some of its arrays without naming a device.
    os.environ["TENSORPLUG_DEVICE"] = "minimal"
    warnings.filterwarnings("ignore", ".* falls back to the CPU")
    tp.load_plugin(plugins / "tensorplug_minimal.so")


@pytest.fixture(scope="module")
def worker(build):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, start_worker, (build / "tests" / "examples",)) as pool:
        yield lambda *call: pool.submit(*call).result(timeout=120)


def on_minimal(*arrays):
    return [tp.asarray(array, device="minimal") for array in arrays]


def fetch(x):
    assert isinstance(x, tp.Tensor)
    assert x.device.kind == "minimal"
    return np.asarray(x.to_device("cpu"))


def fit(name, options, x, y):
    """What a fitted estimator holds and predicts, from NumPy's arrays and from ours."""
    import sklearn

    module, _, estimator = name.partition(".")
    make = getattr(import_module(f"sklearn.{module}"), estimator)

    def outcomes(x, y):
        model = make(**options).fit(x, y)
        return {
            **{key: getattr(model, key) for key in ATTRIBUTES if hasattr(model, key)},
            **{key: getattr(model, key)(x) for key in METHODS if hasattr(model, key)},
        }

    expected = outcomes(x, y)
    with sklearn.config_context(array_api_dispatch=True):
        return {key: fetch(value) for key, value in outcomes(*on_minimal(x, y)).items()}, expected


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-9)])
@pytest.mark.parametrize(("name", "options"), ESTIMATORS)
def test_scikit_learn(worker, rng, name, options, dtype, tolerance):
    y = np.arange(60) % 3
    x = (rng.standard_normal((60, 5)) * [1, 2, 3, 4, 5] + rng.normal(0, 4, (3, 5))[y]).astype(dtype)
    found, expected = worker(fit, name, options, x, y)
    assert len(expected) >= 3
    for key, value in expected.items():
        np.testing.assert_allclose(
            found[key], value, rtol=tolerance, atol=tolerance, err_msg=key, strict=True
        )


def evaluate(name, x, y):
    import scipy

    def results(x, y):
        result = FUNCTIONS[name](scipy, x, y)
        return list(result) if isinstance(result, tuple) else [result]

    return [fetch(result) for result in results(*on_minimal(x, y))], results(x, y)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_scipy(worker, rng, name):
    found, expected = worker(evaluate, name, *rng.uniform(0.1, 3, (2, 20, 4)))
    np.testing.assert_allclose(found, expected, rtol=1e-10, strict=True)


def test_the_example(run_python, build):
    example = ROOT / "examples" / "scikit_learn.py"
    output = run_python(
        f"""
        import runpy, sys
        sys.argv[1:] = ["minimal"]
        runpy.run_path({str(example)!r}, run_name="__main__")
        """,
        TENSORPLUG_PATH=str(build / "tests" / "examples"),
    )
    assert "73 of 75 right, on minimal:0" in output
