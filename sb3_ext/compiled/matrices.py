"""Small operations on matrices whose elements are lanes, and copies between such matrices and NumPy arrays."""

import numpy as np

from sb3_ext.compiled.lanes import (
    WIDTH,
    Lanes,
    concatenate,
    deinterleave,
    exp,
    full_like,
    halves,
    inlined,
    interleave,
    kernel,
    transposed,
    where,
)
from sb3_ext.compiled.views import Matrix, load, numbers_of, pair_at, store


@kernel
def fill(out: Matrix, value: float) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = full_like(out[i, j], value)


@kernel
def assign(out: Matrix, source: Matrix) -> None:
    """Copy ``source``, a matrix of lanes or of scalars, to ``out``."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = full_like(out[i, j], source[i, j])


@kernel
def add(out: Matrix, source: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += source[i, j]


@kernel
def square(out: Matrix, source: Matrix) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j] * source[i, j]


@kernel
def add_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Compute ``out += a @ b``, two columns at a time. Only ``a`` may be a transposed view."""
    rows, columns = out.shape
    for block in range(columns // 8):
        j = 8 * block
        for i in range(rows):
            s0, s1, s2, s3 = load(out, i, j), load(out, i, j + 2), load(out, i, j + 4), load(out, i, j + 6)
            for k in range(a.shape[1]):
                x = concatenate(a[i, k], a[i, k])
                s0, s1 = s0 + x * load(b, k, j), s1 + x * load(b, k, j + 2)
                s2, s3 = s2 + x * load(b, k, j + 4), s3 + x * load(b, k, j + 6)
            store(out, i, j, s0)
            store(out, i, j + 2, s1)
            store(out, i, j + 4, s2)
            store(out, i, j + 6, s3)
    if columns % 8:
        _add_plain_product(out[:, columns // 8 * 8 :], a, b[:, columns // 8 * 8 :])


@kernel
def add_dots(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Compute ``out += a @ b.T``, two terms of each sum at a time. None may be a transposed view."""
    columns, terms = len(b) // 4 * 4, a.shape[1] // 2 * 2
    for block in range(columns // 4):
        j = 4 * block
        for i in range(len(out)):
            s0 = s1 = s2 = s3 = full_like(concatenate(out[i, j], out[i, j]), 0)
            for pair in range(terms // 2):
                k = 2 * pair
                x = load(a, i, k)
                s0, s1 = s0 + x * load(b, j, k), s1 + x * load(b, j + 1, k)
                s2, s3 = s2 + x * load(b, j + 2, k), s3 + x * load(b, j + 3, k)
            (e0, o0), (e1, o1), (e2, o2), (e3, o3) = halves(s0), halves(s1), halves(s2), halves(s3)
            store(out, i, j, load(out, i, j) + concatenate(e0, e1) + concatenate(o0, o1))
            store(out, i, j + 2, load(out, i, j + 2) + concatenate(e2, e3) + concatenate(o2, o3))
    _add_the_rest(out, a, b, columns, terms)


@inlined
def _add_the_rest(out: Matrix, a: Matrix, b: Matrix, columns: int, terms: int) -> None:
    """Complete ``out += a @ b.T``, of which the first ``columns`` have their first ``terms``."""
    if terms < a.shape[1]:
        _add_plain_product(out[:, :columns], a[:, terms:], b[:columns, terms:].T)
    if columns < len(b):
        _add_plain_product(out[:, columns:], a, b[columns:, :].T)


@kernel
def _add_plain_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Compute ``out += a @ b``, where ``b`` may hold scalars."""
    for j in range(out.shape[1]):
        for i in range(len(out)):
            total = out[i, j]
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@kernel
def add_linear(out: Matrix, x: Matrix, weight: np.ndarray) -> None:
    """Compute ``out += x @ weight.T`` for one row. Two inputs at a time fill a vector of sixteen."""
    outputs, inputs = len(weight) // 8 * 8, x.shape[1] // 2 * 2
    for block in range(outputs // 8):
        j = 8 * block
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full_like(interleave(x[0, 0], x[0, 0]), 0)
        for pair in range(inputs // 2):
            k = 2 * pair
            both = interleave(x[0, k], x[0, k + 1])
            s0, s1 = s0 + both * pair_at(weight, j, k), s1 + both * pair_at(weight, j + 1, k)
            s2, s3 = s2 + both * pair_at(weight, j + 2, k), s3 + both * pair_at(weight, j + 3, k)
            s4, s5 = s4 + both * pair_at(weight, j + 4, k), s5 + both * pair_at(weight, j + 5, k)
            s6, s7 = s6 + both * pair_at(weight, j + 6, k), s7 + both * pair_at(weight, j + 7, k)
        sums = s0, s1, s2, s3, s4, s5, s6, s7
        for i in range(8):
            even, odd = deinterleave(sums[i])
            out[0, j + i] += even + odd
    _add_the_rest(out, x, weight, outputs, inputs)


@kernel
def add_linear_backward(d_x: Matrix, d_out: Matrix, weight: np.ndarray) -> None:
    """Compute ``d_x += d_out @ weight`` for one row. Two of the results at a time fill a vector of sixteen."""
    inputs = d_x.shape[1] // 16 * 16
    for block in range(inputs // 16):
        k = 16 * block
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full_like(interleave(d_x[0, 0], d_x[0, 0]), 0)
        for j in range(len(weight)):
            twice = interleave(d_out[0, j], d_out[0, j])
            s0, s1 = s0 + twice * pair_at(weight, j, k), s1 + twice * pair_at(weight, j, k + 2)
            s2, s3 = s2 + twice * pair_at(weight, j, k + 4), s3 + twice * pair_at(weight, j, k + 6)
            s4, s5 = s4 + twice * pair_at(weight, j, k + 8), s5 + twice * pair_at(weight, j, k + 10)
            s6, s7 = s6 + twice * pair_at(weight, j, k + 12), s7 + twice * pair_at(weight, j, k + 14)
        sums = s0, s1, s2, s3, s4, s5, s6, s7
        for i in range(8):
            even, odd = deinterleave(sums[i])
            d_x[0, k + 2 * i] += even
            d_x[0, k + 2 * i + 1] += odd
    _add_plain_product(d_x[:, inputs:], d_out, weight[:, inputs:])


@kernel
def dot(a: Matrix, i: int, b: Matrix, j: int) -> Lanes:
    """Return the dot product of row i of ``a`` and row j of ``b``."""
    total = a[i, 0] * b[j, 0]
    for k in range(1, a.shape[1]):
        total += a[i, k] * b[j, k]
    return total


@kernel
def softmax(x: Matrix) -> None:
    """Replace each row with its softmax."""
    for i in range(x.shape[0]):
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = where(top < x[i, j], x[i, j], top)
        total = full_like(top, 0)
        for j in range(x.shape[1]):
            x[i, j] = exp(x[i, j] - top)
            total += x[i, j]
        scale = 1 / total
        for j in range(x.shape[1]):
            x[i, j] *= scale


@kernel
def softmax_backward(y: Matrix, grad: Matrix) -> None:
    """Turn the gradient of a softmax's output ``y`` into that of its input, in place."""
    for i in range(y.shape[0]):
        mean = dot(y, i, grad, i)
        for j in range(y.shape[1]):
            grad[i, j] = y[i, j] * (grad[i, j] - mean)


@kernel
def zero_where(out: Matrix, source: Matrix, flags: Lanes) -> None:
    """Copy a row, but with 0 in the lanes whose flag is 1."""
    for j in range(out.shape[1]):
        out[0, j] = where(flags < 0.5, source[0, j], 0)


@kernel
def gather(out: Matrix, rows: np.ndarray) -> None:
    """Put each of up to eight contiguous rows into a lane of ``out``. Spare lanes get 0."""
    numbers, tiles = numbers_of(out), _tiles(out, rows)
    if len(rows) < WIDTH:
        fill(out, 0.0)
    for tile in range(tiles):
        _copy_transposed(numbers, WIDTH * tile, 0, rows, 0, WIDTH * tile)
    for j in range(WIDTH * tiles, out.shape[1]):
        for lane in range(len(rows)):
            numbers[j, lane] = rows[lane, j]


@kernel
def scatter(rows: np.ndarray, source: Matrix) -> None:
    """Write each lane of ``source`` to a row of ``rows``. This is the inverse of ``gather``."""
    numbers, tiles = numbers_of(source), _tiles(source, rows)
    for tile in range(tiles):
        _copy_transposed(rows, 0, WIDTH * tile, numbers, WIDTH * tile, 0)
    for lane in range(len(rows)):
        for j in range(WIDTH * tiles, source.shape[1]):
            rows[lane, j] = numbers[j, lane]


@inlined
def _tiles(lanes: Matrix, rows: np.ndarray) -> int:
    """Count the whole squares of 8 by 8 numbers."""
    return lanes.shape[1] // WIDTH if len(rows) == WIDTH else 0


@inlined
def _copy_transposed(out: np.ndarray, row: int, column: int, source: np.ndarray, i: int, j: int) -> None:
    """Copy the square at ``source[i, j]`` to ``out[row, column]``, transposed."""
    upper = load(source, i, j), load(source, i + 1, j), load(source, i + 2, j), load(source, i + 3, j)
    i += 4
    lower = load(source, i, j), load(source, i + 1, j), load(source, i + 2, j), load(source, i + 3, j)
    square = transposed(upper + lower)
    for k in range(WIDTH):
        store(out, row + k, column, square[k])
