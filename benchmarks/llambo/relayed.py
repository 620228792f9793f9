"""The study's cases as jobs for the yardstick's relay."""

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ax.core.llm_provider import LLMMessage, LLMProvider

from ax_elicit import LLM
from ax_elicit.methods import LLAMBO
from benchmarks.runner import finished, folder, run_all
from benchmarks.yardstick.relay import Relay, shown
from benchmarks.yardstick.scheduler import Scheduler

PREFIX = "relay:"
#: What stored cases call a relayed model, whichever folder it came through.
RELAYED = "relayed"
SEVERAL = """{request}

This request is to be sampled {count} times at temperature {temperature}. Give all {count} replies \
at once, as separate calls would give them: {{"replies": [<reply>, ...]}}"""


@dataclass(frozen=True)
class Job:
    file: str
    case: dict

    @property
    def name(self) -> str:
        return "/".join(map(str, [self.file, *self.case.values()]))

    @property
    def method(self) -> str:
        return self.case["method"]

    @property
    def instance(self) -> str:
        return self.case["task"]


class SampledAtOnce:
    """An `LLMProvider` that asks once for all samples of a prediction, like an API's `n`.

    The discriminative surrogate sends one text `count` times. A relayed model would read every
    copy, and in the same conversation, so the copies would be no more independent.
    """

    def __init__(self, provider: LLMProvider, count: int) -> None:
        self._provider, self._count = provider, count
        self._unused: dict[str, list[Any]] = {}
        self._lock = threading.Lock()

    def generate(self, messages: Sequence[LLMMessage], **arguments: Any) -> LLMMessage:
        schema = arguments["response_format"]["json_schema"]["schema"]
        if "predictions" not in schema["properties"]:
            return self._provider.generate(messages, **arguments)
        text = shown("\n\n".join(message.content for message in messages), schema)
        with self._lock:
            if not self._unused.get(text):
                self._unused[text] = self._ask(text, arguments["temperature"])
            return LLMMessage("assistant", json.dumps(self._unused[text].pop(0)))

    def _ask(self, request: str, temperature: float) -> list[Any]:
        """If there is no list of replies, each sample is `None`, which counts as a bad reply."""
        text = SEVERAL.format(request=request, count=self._count, temperature=temperature)
        try:
            replies = json.loads(self._provider.generate([LLMMessage("user", text)]).content)
            replies = list(replies["replies"])
        except (ValueError, TypeError, KeyError):
            replies = []
        return [*replies, *[None] * self._count][: self._count]


def sampled_at_once(llm: LLM, method: LLAMBO) -> LLM:
    """`llm` itself, unless it is relayed and `method` would send it copies of a request."""
    if isinstance(llm.model, Relay) and method.surrogate in ("discriminative", "generative"):
        return replace(llm, model=SampledAtOnce(llm.model, method.predictions))
    return llm


def run_relayed(
    file: str, run: Callable[..., dict], cases: Sequence[dict], llm: str, workers: int
) -> None:
    """Like `run_all`, but with many cases at once. `run` gets an `LLM` in place of its name."""

    def work(job: Job, model: LLM) -> None:
        run_all(file, lambda **case: run(**case | {"llm": model}), [job.case])

    def is_done(job: Job) -> bool:
        return job.case in stored

    jobs, stored = [Job(file, case) for case in cases], [case for case, _ in finished(file)]
    Scheduler(llm, folder()).run_all(jobs, work, workers=workers, is_done=is_done)
    stored = [case for case, _ in finished(file)]
    if failed := [job.name for job in jobs if not is_done(job)]:
        raise SystemExit(f"Not finished: {', '.join(failed)}. The same command resumes them.")
