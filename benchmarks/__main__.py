import argparse
import platform

from llvmlite.binding import get_host_cpu_name
from loky import cpu_count

from benchmarks import commands, steps, workloads

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Prints Markdown tables. Use a quiet machine."
)
parser.add_argument("--jax", metavar="PYTHON", help="the Python of an environment with jax-requirements.txt")
parser.add_argument(
    "parts",
    nargs="*",
    help="any of peers, convolutions, late, rainbow, switches, untuned, commands; gpu if named",
)
arguments = parser.parse_args()
parts = {
    "peers": lambda: steps.against_peers(workloads.AGAINST_PEERS, arguments.jax),
    "convolutions": lambda: steps.against_peers(workloads.CONVOLUTIONS, arguments.jax),
    "late": steps.late,
    "rainbow": steps.rainbow,
    "switches": steps.switches,
    "untuned": steps.untuned,
    "commands": commands.commands,
    "gpu": lambda: steps.on_gpu(arguments.jax),
}
if unknown := set(arguments.parts) - parts.keys():
    parser.error(f"unknown part: {', '.join(unknown)}")

print(f"{get_host_cpu_name()}, {cpu_count()} cores, {platform.system()}, Python {platform.python_version()}")
for part in arguments.parts or [name for name in parts if name != "gpu"]:
    print(f"\n## {part}\n")
    for index, row in enumerate(parts[part]()):
        if index == 0:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(row.values()) + " |", flush=True)
