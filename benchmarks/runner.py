"""Running many cases, with each result saved as it comes."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm.auto import tqdm


def folder() -> Path:
    """Where results, caches and plots go."""
    path = Path(os.environ.get("AX_ELICIT_RUNS", Path(__file__).with_name("runs")))
    path.mkdir(parents=True, exist_ok=True)
    return path


def finished(name: str) -> list[tuple[dict, dict]]:
    """The cases in `<name>.jsonl`, with their results."""
    path = folder() / f"{name}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return [(entry["case"], entry["result"]) for entry in map(json.loads, lines)]


def run_all(name: str, run: Callable[..., dict], cases: Sequence[dict]) -> list[dict]:
    """Each case with the result of `run(**case)`. Those in `<name>.jsonl` are reused."""
    done = {json.dumps(case): result for case, result in finished(name)}
    todo = [case for case in cases if json.dumps(case) not in done]
    for case in tqdm(todo, desc=name, disable=None, leave=False):
        done[json.dumps(case)] = result = run(**case)
        with (folder() / f"{name}.jsonl").open("a") as file:
            print(json.dumps({"case": case, "result": result}), file=file)
    return [case | done[json.dumps(case)] for case in cases]
