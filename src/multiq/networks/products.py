"""Matrix products and sums in the forms that XLA's CPU backend runs fastest at small sizes.

At 64 units, what surrounds the arithmetic costs as much as the arithmetic. XLA is quickest at a
product of two untransposed matrices and at a matrix times a vector, and slow at `sum`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Up to this many elements, a matrix is quicker to transpose than to multiply transposed.
SMALL = 128 * 128


def transposed(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    if matrix.size > SMALL or 1 in matrix.shape:
        return matrix.T
    # Changes no finite value, but stops XLA from folding the transpose back into the product.
    return jnp.maximum(matrix.T, np.finfo(np.float32).min)


def column_sums(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns"]:
    return jnp.matmul(np.ones(len(matrix), np.float32), matrix)


def row_means(matrix: Float[Array, "rows columns"]) -> Float[Array, "rows 1"]:
    columns = matrix.shape[1]
    return (matrix @ np.full(columns, 1 / columns, np.float32))[:, None]


@jax.custom_vjp
def affine(
    x: Float[Array, "batch inputs"],
    weight: Float[Array, "inputs outputs"],
    bias: Float[Array, "outputs"],
) -> Float[Array, "batch outputs"]:
    return x @ weight + bias


affine.defvjp(
    lambda x, weight, bias: (affine(x, weight, bias), (x, weight)),
    lambda saved, dy: (dy @ transposed(saved[1]), transposed(saved[0]) @ dy, column_sums(dy)),
)


@jax.custom_vjp
def affine_by_rows(
    x: Float[Array, "batch inputs"],
    weight: Float[Array, "outputs inputs"],
    bias: Float[Array, "outputs"],
) -> Float[Array, "batch outputs"]:
    """`affine` with a row of weights for each output, which suits a layer with few of them."""
    return x @ transposed(weight) + bias


affine_by_rows.defvjp(
    lambda x, weight, bias: (affine_by_rows(x, weight, bias), (x, weight)),
    lambda saved, dy: (dy @ saved[1], transposed(dy) @ saved[0], column_sums(dy)),
)
