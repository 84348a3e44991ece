"""Simulated documents and clicks, whose words and levels are Zipf-distributed."""

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfTransformer


def zipf(rng, n_levels, size):
    return np.minimum((float(n_levels) ** rng.random(size)).astype(int), n_levels) - 1


def rows_of(columns, width):
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), (len(columns), width))


def documents(seed, n_rows, n_words, n_classes=2, length=20):
    rng = np.random.default_rng(seed)
    counts = rows_of(rng.permutation(n_words)[zipf(rng, n_words, (n_rows, length))], n_words)
    counts.sum_duplicates()
    X = sparse.csr_matrix(TfidfTransformer().fit_transform(counts))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    scores = X @ rng.normal(0, 3, (n_words, n_classes))
    means = softmax(scores - scores.mean(axis=0), axis=1)
    return X, (rng.random((n_rows, 1)) > means.cumsum(axis=1)).sum(axis=1)


def clicks(seed, n_rows, widths=(300, 40, 3), deviation=0.6):
    """Rows of indicators, outcomes, and true probabilities."""
    rng, firsts = np.random.default_rng(seed), np.cumsum([0, *widths[:-1]])
    X = rows_of(
        np.column_stack([zipf(rng, width + 1, n_rows) for width in widths]) + firsts, sum(widths)
    )
    rates = 1 / (1 + np.exp(2 - X @ rng.normal(0, deviation, X.shape[1])))
    return X, (rng.random(n_rows) < rates).astype(int), rates


def batches(X, y, size):
    return [(X[start : start + size], y[start : start + size]) for start in range(0, len(y), size)]
