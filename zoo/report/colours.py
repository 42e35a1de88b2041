"""One colour for each algorithm, in all the plots of a page or a figure."""

from collections import Counter
from collections.abc import Iterable
from itertools import cycle

# Okabe and Ito's palette first, which colour-blind readers can tell apart, and then some of Tol's.
_PALETTE = """#0072b2 #e69f00 #009e73 #cc79a7 #d55e00 #56b4e9 #000000 #999999
    #882255 #999933 #332288 #44aa99 #aa4499 #117733 #663333 #ee3377"""


def colours_of(algos: Iterable[str]) -> dict[str, str]:
    """Give the most distinct colours to the algorithms that are named most often."""
    counts = Counter(algos)
    return dict(zip(sorted(counts, key=lambda algo: (-counts[algo], algo)), cycle(_PALETTE.split()), strict=False))
