"""Has a policy of `custom_policies` been edited? One that was only moved or rewritten has not.

The usual answer comes from the source alone. Otherwise the policy is built, and compared with the released one.
"""

import json
import math
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from sb3_ablation.envs.names import POLICIES_FOLDER
from sb3_ablation.inputs.digests import digest_of, file_digest

RELEASED = "released"
# The input of a trial that takes more from the package than a policy by name with these arguments.
WHOLE_PACKAGE = "*"
TRIED_ARGUMENTS = {"net_arch", "activation_fn", "optimizer_class", "optimizer_kwargs", "bias", "initial_weight"}
# `python -m sb3_ablation.agent.policy_trial` prints its content.
RECORD = Path(__file__).with_name("released_policies.json")


def source_digest() -> str:
    files = sorted(POLICIES_FOLDER.rglob("*.py"))
    return digest_of((file.relative_to(POLICIES_FOLDER).as_posix(), file_digest(file)) for file in files)


@cache
def _behaviours(_source: str) -> dict[str, Any]:
    """In a process of its own, since it needs torch."""
    ran = subprocess.run(
        [sys.executable, "-P", "-m", "sb3_ablation.agent.policy_trial"], capture_output=True, check=False
    )
    return json.loads(ran.stdout)["policies"] if ran.returncode == 0 else {}


def behaves_alike(first: Any, second: Any) -> bool:
    """Each is a digest of the structure, and a sum of the initial weights, which CPUs may round differently."""
    return bool(first and second) and first[0] == second[0] and math.isclose(first[1], second[1], abs_tol=1e-4)


def policy_digest(name: str) -> str:
    released, source = json.loads(RECORD.read_bytes()), source_digest()
    if source == released["source"]:
        return RELEASED
    is_same = name in released["policies"] and behaves_alike(_behaviours(source).get(name), released["policies"][name])
    return RELEASED if is_same else source
