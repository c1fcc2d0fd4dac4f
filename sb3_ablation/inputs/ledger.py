"""Compare trials' inputs with the files as they are now."""

from collections.abc import Mapping

from sb3_ablation.inputs.digests import KINDS, Inputs, digest_of, forget_installed
from sb3_ablation.inputs.policies import RELEASED, policy_digest


def present_digest(name: str) -> str:
    kind, _, rest = name.partition(":")
    return policy_digest(rest) if kind == "policy" else KINDS[kind](rest)


def stored_id(planned_id: str, inputs: Mapping[str, str]) -> str:
    """Trials of one plan with other inputs are kept apart."""
    own = sorted((name, digest) for name, digest in inputs.items() if digest != RELEASED)
    return f"{planned_id}-{digest_of(own)[:10]}" if own else planned_id


class Ledger:
    """For one command. It reads each input once, and `counted` holds those of the trials that it has accepted."""

    def __init__(self) -> None:
        forget_installed()
        self.present: Inputs = {}
        self.counted: Inputs = {}

    def changed(self, inputs: Mapping[str, str]) -> list[str]:
        for name in inputs.keys() - self.present.keys():
            self.present[name] = present_digest(name)
        return [name for name, digest in inputs.items() if self.present[name] != digest]

    def accepts(self, inputs: Mapping[str, str]) -> bool:
        if is_unchanged := not self.changed(inputs):
            self.counted |= inputs
        return is_unchanged

    def changed_since_read(self, inputs: Mapping[str, str]) -> list[str]:
        """For a new trial. A file that no accepted trial has read may have changed meanwhile, and do no harm."""
        for name in set(self.changed(inputs)) - self.counted.keys():
            del self.present[name]
        return self.changed(inputs)
