"""Launches `sb3-zoo plot` from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # this folder's files would shadow other modules
    from zoo.cli import launch

    launch("plot")
