"""The multi-layer perceptron of projection heads and predictors."""

from collections.abc import Callable, Mapping

import flax.linen as nn
from jaxtyping import Array, Float


class MLP(nn.Module):
    """Dense layers of the given widths. All but the last are followed by `norm` and a ReLU.

    A layer before `norm` has a bias only with `bias_before_norm`. Batch normalization cancels it.
    """

    widths: tuple[int, ...]
    norm: Callable[..., nn.Module] | None = None
    bias_before_norm: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "b g d"], products: Mapping[str, Callable] | None = None
    ) -> Float[Array, "b g o"]:
        """`products` maps layer names to replacements for their `dot_general`."""

        def create_dense(name: str, width: int, use_bias: bool) -> nn.Dense:
            return nn.Dense(width, use_bias, dot_general=(products or {}).get(name), name=name)

        *hidden, last = self.widths
        for i, width in enumerate(hidden):
            x = create_dense(f"dense{i}", width, self.norm is None or self.bias_before_norm)(x)
            if self.norm is not None:
                x = self.norm(name=f"norm{i}")(x)
            x = nn.relu(x)
        return create_dense("out", last, True)(x)
