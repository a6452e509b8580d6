"""Matrix arithmetic whose bits depend neither on the CPU nor on an example's place among the others."""

import numpy as np

from wardfed.portable import Floats

LARGEST_VALUE = 2.0**10
# A value then has 26 bits and a weight 20, so the sum of up to 128 products fits the 53 bits of a float.
_VALUE_STEPS, _WEIGHT_BITS = 2.0**16, 20
_LARGEST_WEIGHT = 2.0**40


def exact_product(weights: Floats, values: Floats) -> Floats:
    """Returns weights @ values, after rounding both so that BLAS makes no rounding of its own.

    BLAS rounds a column by its position, and weights that cancel could magnify that. Whatever is not finite is cut.
    """
    weights = np.nan_to_num(weights).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    steps = np.ldexp(1.0, np.frexp(abs(weights).max(1, keepdims=True) + 1 / _LARGEST_WEIGHT)[1] - _WEIGHT_BITS)
    whole = np.fmin(np.fmax(values, -LARGEST_VALUE), LARGEST_VALUE)
    whole *= _VALUE_STEPS
    found: Floats = (np.rint(weights / steps) * (steps / _VALUE_STEPS)) @ np.rint(whole, out=whole)
    return found


def squared_norms(columns: Floats) -> Floats:
    """Returns each column's squared length."""
    total = np.zeros(columns.shape[1])
    for row in columns:
        total += row * row
    return total


def product(first: Floats, *others: Floats) -> Floats:
    """Returns the product of small matrices, added in a fixed order. The last may be a vector."""
    for other in others:
        total = np.zeros((len(first), *other.shape[1:]))
        for column, row in zip(first.T, other, strict=True):
            total += np.multiply.outer(column, row)
        first = total
    return first


def cholesky(matrix: Floats) -> Floats | None:
    """Returns the lower triangular L for which L Lᵀ is the matrix, or None unless that is positive definite."""
    rest, factor = matrix.copy(), np.zeros_like(matrix)
    for at in range(len(matrix)):
        if not 0 < rest[at, at] < np.inf:
            return None
        factor[at:, at] = column = rest[at:, at] / np.sqrt(rest[at, at])
        rest[at:, at:] -= np.multiply.outer(column, column)
    return factor


def raised(matrix: Floats, least: float) -> Floats:
    """Returns the matrix with enough added to its diagonal that no eigenvalue is under `least`, which is above 0."""
    identity, added = np.eye(len(matrix)), 0.0
    while cholesky(matrix + (added - least) * identity) is None and added < 1e300:
        added = max(1.5 * added, least / 2)
    return matrix + added * identity


def root(matrix: Floats) -> Floats:
    """Returns the Cholesky factor of a matrix that only rounding or forged totals could keep from having one."""
    factor = cholesky(matrix + np.diag(1e-10 * np.diag(matrix)))
    return np.eye(len(matrix)) if factor is None else factor


def inverse(factor: Floats) -> Floats:
    """Returns the inverse of a lower triangular matrix."""
    found = np.eye(len(factor))
    for at in range(len(factor)):
        found[at] /= factor[at, at]
        found[at + 1 :] -= np.multiply.outer(factor[at + 1 :, at], found[at])
    return found


def packed(matrix: Floats) -> Floats:
    """Returns a symmetric matrix's upper triangle, as a vector of the same norm."""
    rows, columns = np.triu_indices(len(matrix))
    vector: Floats = matrix[rows, columns] * np.where(rows == columns, 1, np.sqrt(2))
    return vector


def unpacked(vector: Floats, size: int) -> Floats:
    """Returns the symmetric matrix that `packed` was given."""
    (rows, columns), matrix = np.triu_indices(size), np.zeros((size, size))
    matrix[rows, columns] = matrix[columns, rows] = vector / np.where(rows == columns, 1, np.sqrt(2))
    return matrix
