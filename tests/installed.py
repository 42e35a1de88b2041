"""What the installed versions of SB3 and sb3-contrib offer."""

import sb3_contrib

from zoo.registry import BUILT_IN

ALGORITHMS = [name for name in BUILT_IN if name != "crossq" or hasattr(sb3_contrib, "CrossQ")]
