"""Writes the Python twins of the C++ example kernels to a bundle, for cpp_api.cpp to compare with."""

import functools
import operator
import sys
from typing import Any

import ml_dtypes
import numpy as np

import anytile
import kernels


def twins(on_gpu: bool) -> anytile.Bundle:
    """The tiles and types are those of cpp_api.cpp."""
    dtype, matmul_tile = (ml_dtypes.bfloat16, (128, 256, 64)) if on_gpu else (np.float32, (128, 128, 64))

    def arrays(count: int, rank: int, dtype: Any = np.float32) -> list[Any]:
        return [np.zeros((8,) * rank, dtype) for _ in range(count)]

    launches = [
        (kernels.vector_add, *arrays(3, 1), 1024),
        (kernels.vector_add_gather, *arrays(3, 1), 1024),
        (kernels.matrix_add_gather, *arrays(3, 2), 8, 128),
        (kernels.softmax, *arrays(2, 2, dtype), 1, 4096),
        (kernels.matmul, *arrays(3, 2, dtype), *matmul_tile),
        (kernels.matmul_grouped_order, *arrays(3, 2, dtype), *matmul_tile),
        (kernels.matmul_transposed, *arrays(3, 2, dtype), *matmul_tile),
        (kernels.attention, *arrays(4, 3, dtype), 128, True, 128, 128),
    ]
    bundles = [anytile.specialise(kernel, args) for kernel, *args in launches]
    return functools.reduce(operator.add, bundles)


if __name__ == "__main__":
    twins(on_gpu=sys.argv[1] == "cuda").save(sys.argv[2])
