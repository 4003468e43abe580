"""Classifies irises with scikit-learn, on the tensors of any device.

Usage: scikit_learn.py [SPEC], as in `scikit_learn.py minimal` with that plugin
on TENSORPLUG_PATH.
"""

# mypy: disable-error-code="import-untyped"

import os
import sys
import warnings

# SciPy reads this as it is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import tensorplug as tp


def main() -> None:
    # The counts below say the same in one line.
    warnings.filterwarnings("ignore", ".* falls back to the CPU")
    sklearn.set_config(array_api_dispatch=True)
    device = sys.argv[1] if len(sys.argv) > 1 else None
    x, y = (tp.asarray(array, device=device) for array in load_iris(return_X_y=True))

    model = make_pipeline(PCA(2, svd_solver="full"), LinearDiscriminantAnalysis())
    predicted = model.fit(x[::2, :], y[::2]).predict(x[1::2, :])
    right = int(tp.count_nonzero(predicted == y[1::2]))
    print(f"{right} of {len(predicted)} right, on {predicted.device}")
    print(sum(tp.fallback_counts().values()), "ops fell back to the CPU")


if __name__ == "__main__":
    main()
