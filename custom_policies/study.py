from typing import Any, ClassVar

from .rainbow import RainbowPolicy


class StudyPolicy(RainbowPolicy):
    """The network of Lang et al. (2019): one hidden layer of 128 ReLU units, initialised as torch does."""

    preset: ClassVar[dict[str, Any]] = {"net_arch": [128], "convolution": False}
