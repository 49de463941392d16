"""Products, diagonals, solvers and Fourier transforms."""

import numpy as np
import tensorflow as tf

from tests.search.recipes import recipe

_EQUATIONS = (
    "ij,jk->ik bij,bjk->bik ...ij,...jk->...ki abc,cde->abde abc,cae->e abc,def->fa bii->bi bii->b",
    "bij->jb ...j->... bij->bijj ...ij,...j->...i aecd,abcd->acbe acbe,aecd->abcd abcd,cde->abe",
    "i,i-> i,j->ij ij,ij->i ...i,ij->...j abcde,abcfe->abcdf ,i->i ii-> ,->",
)


@recipe("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 SparseMatMul")
def product(d):
    batches = d.broadcasting(2, 6) if d.op.startswith("Batch") else [[], []]
    batches = [batches[0]] * 2 if d.op == "BatchMatMul" else batches
    (rows, inner, columns), operands = d.sizes(3), []
    inner = 0 if d.is_empty and d.chance() else inner
    if "Tout" in d.attrs:
        d.set(Tb=d.T, Tout=tf.int32 if tf.int8 == d.T else d.T)
    for batch, shape, side in zip(
        batches, ([rows, inner], [inner, columns]), ("ax", "by"), strict=True
    ):
        is_flipped = d.attrs.get(f"transpose_{side[0]}") or d.attrs.get(f"adj_{side[1]}")
        draw = d.plain if d.op == "SparseMatMul" else d.terms
        operands.append(draw(batch + (shape[::-1] if is_flipped else shape), -2, 2))
    return operands


@recipe("Einsum")
def einsum(d):
    equation = d.choice(" ".join(_EQUATIONS).split())
    d.set(equation=equation)
    sizes, operands = dict(zip("abcdefijk", d.sizes(9), strict=True)), []
    terms = equation.partition("->")[0].split(",")
    for term, batch in zip(terms, d.broadcasting(2, 4), strict=False):
        shape = batch * term.startswith("...") + [sizes[letter] for letter in term.lstrip(".")]
        operands.append(d.terms(shape, -2, 2))
    return [operands]


@recipe("MatrixBandPart")
def band(d):
    shape = d.shape(2)
    return [d.values(shape), d.randint(-1, shape[-2]), d.randint(-1, shape[-1])]


@recipe("Diag")
def tensor_diagonal(d):
    return [d.values(d.sizes(d.rank(1, 2)))]


@recipe("DiagPart")
def tensor_diagonal_part(d):
    return [d.values([d.randint(1, 4) for _ in range(d.rank(1, 2))] * 2)]


@recipe("MatrixDiag MatrixDiagPart")
def main_diagonal(d):
    return [d.values(d.shape(1 + d.op.endswith("Part"), 6))]


def _diagonals(d):
    """A shape of matrices, some of their diagonals, and the shape that those are stored in."""
    shape = d.sizes(d.rank(2, 6))
    *batch, rows, columns = shape
    low = d.choice([0, d.randint(1 - rows, columns - 1)]) if "V" in d.op else 0
    high = min(low + 1, columns - 1) if "V" in d.op and d.chance(0.15) else low
    length = min(rows + min(high, 0), columns - max(low, 0))
    stored = batch + [high - low + 1] * (high > low) + [length]
    return shape, [low, high] if high > low or d.chance(0.2) else low, stored


@recipe("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diagonal(d):
    shape, k, stored = _diagonals(d)
    return [d.values(shape), d.values(stored), *[k] * ("V" in d.op)]


@recipe("MatrixDiagV2 MatrixDiagV3")
def from_diagonal(d):
    shape, k, stored = _diagonals(d)
    return [d.values(stored), k, *d.choice([(-1, -1), shape[-2:]]), d.choice([0, d.values([])])]


@recipe("MatrixDiagPartV2 MatrixDiagPartV3")
def diagonal_part(d):
    shape, k, _ = _diagonals(d)
    return [d.values(shape), k, d.choice([0, d.values([])])]


def _regular(d, size=None):
    """Well conditioned, with distinct singular values. Its rows still have to be swapped."""
    batch, n = [min(length, 3) for length in d.shape(0, 3)], size or d.randint(1, 4)
    d.adds_up = True
    return d.rng.uniform(-0.5, 0.5, [*batch, n, n]) + np.diag(3.0 * np.arange(1, n + 1))


def _sometimes_singular(d, matrices):
    d.must_fail = d.op in ("MatrixInverse", "MatrixSolve")
    if d.is_hard and d.rng.random() < 0.4:
        matrices[..., 0, :] = 0
    return matrices[..., ::-1, :].copy()


@recipe("MatrixInverse MatrixDeterminant LogMatrixDeterminant")
def square(d):
    return [_sometimes_singular(d, _regular(d))]


@recipe("MatrixSolve")
def solve(d):
    matrices = _sometimes_singular(d, _regular(d))
    return [matrices, d.plain([*matrices.shape[:-1], d.randint(1, 3)])]


@recipe("MatrixTriangularSolve")
def triangular(d):
    matrices = _regular(d)
    batch = list(matrices.shape[d.randint(0, matrices.ndim - 2) : -1])
    return [matrices, d.plain([*batch, d.randint(1, 3)])]


@recipe("Cholesky MatrixSquareRoot SelfAdjointEigV2")
def symmetric(d):
    matrices = _regular(d)
    if d.op == "SelfAdjointEigV2":
        _up_to_signs(d, d.attrs["compute_v"])
    return [matrices + np.swapaxes(matrices, -1, -2)]


def _up_to_signs(d, has_vectors):
    d.slack = 10
    d.view = lambda results: [tf.abs(y) for y in (results if has_vectors else results[:1])]


@recipe("Lu")
def pivoted(d):
    return [_regular(d)[..., ::-1, :].copy()]


@recipe("Svd Qr")
def factors(d):
    _up_to_signs(d, d.attrs.get("compute_uv", True))
    return [_regular(d)]


@recipe("TridiagonalSolve")
def tridiagonal(d):
    batch, n = d.sizes(d.rank(0, 2)), d.randint(3, 5)
    d.set(perturb_singular=False)
    return [d.plain([*batch, 3, n], -1, 1) + np.array([[0], [4], [0]]), d.plain([*batch, n, 2])]


@recipe("TridiagonalMatMul")
def tridiagonal_product(d):
    batch, n = d.sizes(d.rank(0, 2)), d.randint(2, 5)
    d.adds_up = True
    return [*(d.plain([*batch, 1, n]) for _ in range(3)), d.plain([*batch, n, 2])]


def _lengths(d):
    d.adds_up = True
    count = int(d.op[-2]) if d.op.endswith("D") else 1
    return d.sizes(d.rank(0, 3)), [d.choice([2, 4, 4, 8, 8, 5, 6, 1]) for _ in range(count)]


@recipe("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D")
def fourier(d):
    batch, lengths = _lengths(d)
    return [d.plain(batch + lengths, dtype=d.attrs["Tcomplex"])]


@recipe("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def real_fourier(d):
    batch, lengths = _lengths(d)
    d.set(Treal=d.attrs["Tcomplex"].real_dtype)
    if d.op.startswith("R"):
        shape = batch + [length + d.choice([0, 0, 2]) for length in lengths]
        return [d.plain(shape, dtype=d.attrs["Treal"]), lengths]
    signal = d.plain(batch + lengths, dtype=tf.float64)
    return [np.fft.rfftn(signal, axes=range(-len(lengths), 0)), lengths]


@recipe("LSTMBlockCell")
def lstm_cell(d):
    batch, width, units = (d.randint(1, 3) for _ in range(3))
    d.set(forget_bias=d.choice([0.0, 1.0]), cell_clip=d.choice([-1.0, 0.0, 0.7]))
    shapes = [[batch, width], *[[batch, units]] * 2, [width + units, 4 * units], *[[units]] * 3]
    return [d.plain(shape, -1, 1) for shape in (*shapes, [4 * units])]
