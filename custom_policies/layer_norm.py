from typing import Any, ClassVar

from .rainbow import RainbowPolicy


class LayerNormPolicy(RainbowPolicy):
    """An MLP that normalises each hidden layer before its activation."""

    preset: ClassVar[dict[str, Any]] = {"layer_norm": True, "convolution": False}
