"""Seeded runs of each method, with every request and reply, so that a change to one is noticed.

After a change that is meant to alter a method's requests or arms, record that method again:

    python -m tests.recordings elicit
"""

import json
import sys

from ax.core.llm_provider import LLMMessage

from ax_elicit.state.records import digest
from benchmarks.simulated import SimulatedLLM, score
from tests.helpers import MODEL, ROOT, TEMPERATURE, new_client, play, prompt

FOLDER = ROOT / "tests/fixtures/recordings"
METHODS = ["elicit", "paper", "chat", "ape", "opro", "promptbreeder", "textgrad", "llambo"]


class Recorder(SimulatedLLM):
    """Keeps each reply under a digest of its request, or serves the kept ones."""

    def __init__(self, kept=None):
        super().__init__()
        self.kept, self.replies = kept, {}

    def generate(self, messages, **arguments):
        key = digest(messages[-1].content, arguments)
        if self.kept is None:
            self.replies[key] = super().generate(messages, **arguments).content
        else:
            assert key in self.kept, f"This request is not as recorded:\n{messages[-1].content}"
            self.replies[key] = self.kept[key]
        return LLMMessage("assistant", self.replies[key])


def run(method, kept=None):
    llm = Recorder(kept)
    if method == "llambo":
        client = new_client(llm, [], [TEMPERATURE, MODEL], method=method, batch_size=3)
        arms = play(client, 2, 3, lambda arm: {"score": -abs(arm["temperature"] - 0.3)})
    else:
        text = prompt(rules=["Never promise a refund"])
        client = new_client(llm, [text], method=method, batch_size=3)
        arms = play(client, 3, 3, lambda arm: {"score": score(arm["prompt"])})
    return {"arms": list(arms.values()), "replies": dict(sorted(llm.replies.items()))}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        (FOLDER / f"{name}.json").write_text(json.dumps(run(name), indent=1) + "\n")
