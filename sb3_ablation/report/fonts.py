"""A small copy of matplotlib's font.

Each PDF embeds the letters that it uses. Cutting those out of the whole font would be half of a report's time.
"""

import atexit
import tempfile
from functools import cache
from pathlib import Path

from fontTools import subset
from matplotlib.font_manager import FontEntry, findfont, fontManager

WHOLE = "DejaVu Sans"


@cache
def small_first() -> list[str]:
    """Font families: Latin letters alone, and then the whole font for any others."""
    folder = tempfile.TemporaryDirectory(prefix="sb3-ablation-")
    atexit.register(folder.cleanup)
    options = subset.Options(legacy_kern=True, glyph_names=True, hinting=False)
    options.drop_tables += ["GPOS", "GSUB", "GDEF", "MATH", "FFTM"]
    cutter, path = subset.Subsetter(options), str(Path(folder.name, "latin.ttf"))
    cutter.populate(unicodes=[*range(0x20, 0x7F), *map(ord, "\u2212\u201c\u201d")])
    with subset.load_font(findfont(WHOLE), options) as font:
        cutter.subset(font)
        font.save(path)
    fontManager.ttflist.append(entry := FontEntry(fname=path, name=f"{WHOLE} Latin", size="scalable"))
    return [entry.name, WHOLE]
