"""Estimates AUC and accuracy during training, in fixed memory. `evaluate` computes the exact figures."""

import numpy as np

_BINS, _LARGEST_LOGIT = 8192, 16


def histogram(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the weight of the negatives and of the positives in each bin of predicted logit, as [2, bins].

    The histograms of several batches can be added up.
    """
    held = np.clip(np.nan_to_num(probabilities.ravel()), 2e-7, 1 - 2e-7)
    bins = ((np.log(held / (1 - held)) / _LARGEST_LOGIT + 1) * (_BINS // 2)).astype(np.intp)
    return np.bincount(bins + _BINS * (labels.ravel() > 0), weights.ravel(), 2 * _BINS).reshape(2, _BINS)


def empty() -> np.ndarray:
    return np.zeros((2, _BINS))


def auc(counts: np.ndarray) -> float | None:
    negatives, positives = counts
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else None


def accuracy(counts: np.ndarray) -> float | None:
    right = counts[0, : _BINS // 2].sum() + counts[1, _BINS // 2 :].sum()
    return float(right / counts.sum()) if counts.any() else None
