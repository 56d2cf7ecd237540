"""Run by test_ecosystem.py: other libraries' Array API paths, on tensors and on NumPy arrays."""

import numpy as np
import sklearn
from einops import array_api as einops
from scipy import fft, special, stats
from scipy.cluster import hierarchy, vq
from sklearn import metrics, preprocessing
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split

import oarlock as ol

CALLS = {
    "StandardScaler": lambda x, y: preprocessing.StandardScaler().fit_transform(x),
    "MinMaxScaler": lambda x, y: preprocessing.MinMaxScaler().fit_transform(x),
    "LabelEncoder": lambda x, y: preprocessing.LabelEncoder().fit_transform(7 - y),
    "train_test_split": lambda x, y: train_test_split(x, random_state=0, stratify=y)[0],
    "PCA": lambda x, y: PCA(3, svd_solver="full").fit_transform(x),
    "PCA by eigh": lambda x, y: PCA(3, svd_solver="covariance_eigh").fit_transform(x),
    "LDA": lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
    "Ridge": lambda x, y: Ridge(solver="svd").fit(x[:, 1:], x[:, 0]).predict(x[:, 1:]),
    "f1_score": lambda x, y: metrics.f1_score(y, y[::-1], average=None),
    "confusion_matrix": lambda x, y: metrics.confusion_matrix(y, y[::-1]),
    "r2_score": lambda x, y: metrics.r2_score(x[:, :2], x[:, 2:4], multioutput="raw_values"),
    "rbf_kernel": lambda x, y: metrics.pairwise.rbf_kernel(x / 100),
    "rfft": lambda x, y: fft.rfft(x),
    "ifft2": lambda x, y: fft.ifft2(fft.fftshift(fft.fft2(x))),
    "logsumexp": lambda x, y: special.logsumexp(x, axis=0),
    "softmax": lambda x, y: special.softmax(x, axis=0),
    "zscore": lambda x, y: stats.zscore(x),
    "ttest_ind": lambda x, y: stats.ttest_ind(x[y == 0], x[y == 1]).pvalue,
    "rankdata": lambda x, y: stats.rankdata(x, axis=0),
    "quantile": lambda x, y: stats.quantile(x, 0.3),
    "kmeans2": lambda x, y: vq.kmeans2(vq.whiten(x), vq.whiten(x)[::60], minit="matrix")[0],
    "linkage": lambda x, y: hierarchy.linkage(x, "ward"),
    "reduce": lambda x, y: einops.reduce(x, "(a b) c -> c a", "mean", b=2),
    "repeat": lambda x, y: einops.repeat(x, "a c -> (c r) a", r=2),
}

if __name__ == "__main__":
    data = load_wine(return_X_y=True)
    for name, call in CALLS.items():
        expected = call(*data)
        with sklearn.config_context(array_api_dispatch=True):
            result = call(*map(ol.to_tensor, data))
        if name == "rankdata":  # It gives the namespace's default float, in which ranks are exact.
            expected = expected.astype(np.float32)
        assert isinstance(result, ol.Tensor), name
        np.testing.assert_allclose(result.numpy(), expected, 1e-8, 1e-9, err_msg=name, strict=True)
    print(f"{len(CALLS)} agree")
