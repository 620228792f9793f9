"""Running many cases, with each result saved as it comes."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm.auto import tqdm

RUNS = Path(os.environ.get("AX_ELICIT_RUNS", Path(__file__).with_name("runs")))
SEED = "Route this ticket politely politely politely stepwise stepwise briefly: {ticket}"


def run_all(name: str, run: Callable[..., dict], cases: Sequence[dict]) -> list[dict]:
    """Each case with the result of `run(**case)`. Those in `runs/<name>.jsonl` are reused."""
    path = RUNS / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = {
        json.dumps(r["case"]): r["result"] for r in map(json.loads, path.read_text().splitlines())
    }
    for case in tqdm([c for c in cases if json.dumps(c) not in done], desc=name, disable=None):
        done[json.dumps(case)] = result = run(**case)
        with path.open("a") as file:
            print(json.dumps({"case": case, "result": result}), file=file)
    return [case | done[json.dumps(case)] for case in cases]
