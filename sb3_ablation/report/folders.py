"""Where a report goes if the user does not say."""

import itertools
import os
from pathlib import Path

from sb3_ablation.results.loading import Results

# Names the results that a folder's report is of.
_SOURCES = ".results"


def default_folder(results: Results) -> Path:
    """reports/<grid>, unless that belongs to other results that still exist. The folder is then taken for these."""
    name, sources = Path(results.name).name, [os.path.relpath(folder) for folder in results.folders]
    longer = f"{name}-{'+'.join(folder.resolve().name for folder in results.folders)}"[:200]
    for choice in itertools.chain([name, longer], (f"{longer}-{number}" for number in itertools.count(2))):
        marker = Path("reports", choice, _SOURCES)
        owners = marker.read_text("utf-8").splitlines() if marker.is_file() else sources
        if set(owners) == set(sources) or not all(Path(each).exists() for each in owners):
            break
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_text("\n".join(sources), "utf-8")
    return marker.parent
