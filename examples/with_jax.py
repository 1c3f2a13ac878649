"""A cuTile kernel inside jax.jit, on an NVIDIA GPU. To have anytile compile it:

PATH="$(anytile --tileiras-path):$PATH" python with_jax.py
"""

import jax
import jax.numpy as jnp
from cuda.tile.jax import OutputPlaceholder, cutile_call

from kernels import matmul


@jax.jit
def product(a: jax.Array, b: jax.Array) -> jax.Array:
    out = OutputPlaceholder((a.shape[0], b.shape[1]), jnp.float32)
    grid = (-(-a.shape[0] // 128), -(-b.shape[1] // 128))
    result: jax.Array = cutile_call(grid, matmul, (a, b, out, 128, 128, 64))
    return result


if __name__ == "__main__":
    a = jax.random.normal(jax.random.key(0), (1000, 512), jnp.bfloat16)
    expected = jnp.matmul(a, a.T, preferred_element_type=jnp.float32)
    assert jnp.allclose(product(a, a.T), expected, atol=0.01)
    print("It agrees with jnp.matmul.")
