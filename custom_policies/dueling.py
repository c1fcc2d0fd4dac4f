from typing import Any, ClassVar

from .rainbow import RainbowPolicy


class DuelingPolicy(RainbowPolicy):
    """A dueling MLP (Wang et al., 2016) whose value and advantage heads share every hidden layer."""

    preset: ClassVar[dict[str, Any]] = {"dueling": True, "convolution": False}
