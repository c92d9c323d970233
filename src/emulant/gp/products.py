"""Two matrix products that NumPy lacks, called so that other threads can run meanwhile.

They are most of the work of a prediction. `scipy.linalg.blas` holds Python's interpreter lock
throughout, so a second thread would gain nothing. ctypes releases it, and SciPy publishes the
same routines as C functions in `cython_blas`, with C's `int` for sizes.
"""

import ctypes
from collections.abc import Callable

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_blas

from emulant.arrays import Array


def times_triangle(rows: Array, triangle: Array, *, lower: bool, transposed: bool) -> Array:
    """Return rows @ T or rows @ Tᵀ, in half the work of a full product. It may overwrite `rows`."""
    rows, triangle = np.require(rows, float, ["C", "W"]), np.asfortranarray(triangle, float)
    count, size = rows.shape
    if triangle.shape != (size, size):
        raise ValueError(f"Rows {rows.shape} do not fit a triangle {triangle.shape}.")
    # To BLAS, which reads by columns, the rows are columns and the triangle is on their left.
    shape, turn = (b"L" if lower else b"U"), (b"N" if transposed else b"T")
    _dtrmm(b"L", shape, turn, b"N", size, count, 1.0, triangle, size, rows, size)
    return rows


def plus_product(total: Array, left: Array, right: Array) -> Array:
    """Return total + left @ rightᵀ, with no array between. It may overwrite `total`."""
    total = np.require(total, float, ["C", "W"])
    left, right = np.ascontiguousarray(left, float), np.asfortranarray(right, float)
    (count, inner), size = left.shape, len(right)
    if total.shape != (count, size) or right.shape != (size, inner):
        raise ValueError(f"The product of {left.shape} and {right.shape} is not {total.shape}.")
    _dgemm(b"N", b"N", size, count, inner, 1.0, right, size, left, inner, 1.0, total, size)
    return total


def _routine(name: str) -> Callable[..., None]:
    """Return a routine of BLAS, which takes each of its arguments by address."""
    published = LowLevelCallable.from_cython(cython_blas, name)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    routine = ctypes.CFUNCTYPE(None)(address_of(published.function, published.signature.encode()))
    return lambda *arguments: routine(*map(_address, arguments))


def _address(argument: Array | bytes | int | float) -> object:
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    if isinstance(argument, int):
        return ctypes.byref(ctypes.c_int(argument))
    if isinstance(argument, float):
        return ctypes.byref(ctypes.c_double(argument))
    return argument


_dtrmm, _dgemm = _routine("dtrmm"), _routine("dgemm")
