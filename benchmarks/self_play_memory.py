"""Peak memory of a long run of the train command, at each tenth of its way. Needs Linux."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import ROOT

TRAIN = ROOT / "zoo" / "train.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to train.")
    parser.add_argument("--env", default="ConnectFour-v0")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as logs:
        command = [sys.executable, TRAIN, "--algo", "alphazero", "--env", args.env, "--seed", "0", "-f", logs, *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr:
                if line.startswith("step"):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    now, peak = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) / 1024 for key in ("VmRSS", "VmHWM"))
                    print(f"{line.partition(':')[0]}: {now:.0f} MiB now, at most {peak:.0f} MiB so far", flush=True)
                else:
                    sys.stderr.write(line)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
