"""Peak memory of a long run of the train command and its workers, at each tenth of its way. Needs Linux."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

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
                    family = [main_process := psutil.Process(process.pid), *main_process.children()]
                    statuses = [Path(f"/proc/{member.pid}/status").read_text() for member in family]
                    peaks = [round(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024) for status in statuses]
                    print(f"{line.partition(':')[0]}: at most {sum(peaks)} MiB so far, by process {peaks}", flush=True)
                else:
                    sys.stderr.write(line)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
