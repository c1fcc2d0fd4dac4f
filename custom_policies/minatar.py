from typing import Any, ClassVar

from .rainbow import RainbowPolicy


class MinAtarPolicy(RainbowPolicy):
    """The network of Young and Tian (2019): 16 filters of 3 x 3, and one hidden layer of 128 ReLU units."""

    preset: ClassVar[dict[str, Any]] = {"convolution": True}
