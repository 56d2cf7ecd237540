"""scikit-learn and SciPy, unchanged, on oarlock's tensors, and the kernels that they ran.

pip install ".[examples]" && python examples/scikit_learn_and_scipy.py
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this as it is imported.

import sklearn
from scipy import fft, special, stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import oarlock as ol


def classify_digits() -> None:
    images, labels = map(ol.asarray, load_digits(return_X_y=True))
    train, test, train_labels, test_labels = train_test_split(images, labels, random_state=0)

    model = make_pipeline(MinMaxScaler(), PCA(30, svd_solver="full"), LinearDiscriminantAnalysis())
    predicted = model.fit(train, train_labels).predict(test)
    print(f"predictions: a {type(predicted).__name__} on {predicted.place}")
    print(f"accuracy: {accuracy_score(test_labels, predicted):.3f}")

    chances = special.softmax(model.decision_function(test), axis=1)
    doubt, is_right = stats.entropy(chances, axis=1), predicted == test_labels
    print(f"entropy: {doubt[is_right].mean():.3f} if right, {doubt[~is_right].mean():.3f} if wrong")

    power = abs(fft.rfft2(test.reshape(-1, 8, 8))) ** 2
    print(f"power at the highest frequency: {power[:, 4, 4].mean():.0f}")


if __name__ == "__main__":
    with sklearn.config_context(array_api_dispatch=True), ol.profile() as kernels:
        classify_digits()
    print(kernels)
