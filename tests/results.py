"""Made-up result files."""

import json
from pathlib import Path

AWKWARD = "=1+1 <b>x</b> *a* _b_ `c` [d](e) | $f$ &amp; :smile: [/bold]"


def write(name, algo="ppo", seed=0, score=1.0, **fields):
    result = {"format": 1, "algo": algo, "env": "Toy-v0", "seed": seed, "steps": 100, "train_seconds": 2.0}
    result |= {"metric": "return", "scores": [score - 1, score + 1], "mean": score} | fields
    folder = Path("logs", algo, f"Toy-v0_{name}")
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result))
    return folder / "result.json"
