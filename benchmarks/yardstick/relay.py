"""An LLM that is a folder: requests are written to it, and any model may write the replies."""

import hashlib
import json
import shutil
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import digits
from typing import Any

from ax.core.llm_provider import LLMMessage

from benchmarks.yardstick import answer

#: The usual estimate for English, as a relayed model reports no counts.
CHARS_PER_TOKEN = 4
#: Seconds between looks for a reply.
POLL = 0.1


class Relay:
    """An Ax `LLMProvider` for one run.

    A request's id follows from the run, its text and how often the run has sent that text. So a
    run that starts again finds the replies that it was given.
    """

    def __init__(self, queue: Path, run: str) -> None:
        self._queue, self._run = queue, run
        self._sent: Counter[str] = Counter()
        self._lock = threading.Lock()

    def generate(self, messages: Sequence[LLMMessage], **arguments: Any) -> LLMMessage:
        schema = arguments.get("response_format", {}).get("json_schema", {}).get("schema")
        text = shown("\n\n".join(message.content for message in messages), schema)
        with self._lock:
            self._sent[text] += 1
            identity = json.dumps([self._run, text, self._sent[text]])
        name = hashlib.sha256(identity.encode()).hexdigest()[: answer.ID_LENGTH]
        path = answer.reply_path(self._queue, name)
        if not path.exists():
            request = {"run": self._run, "text": text, "schema": schema}
            answer.write(self._queue / "requests" / f"{name}.json", json.dumps(request))
        while not path.exists():
            time.sleep(POLL)
        reply = path.read_text(encoding="utf-8")
        usage = {
            "prompt_tokens": len(text) // CHARS_PER_TOKEN,
            "completion_tokens": len(reply) // CHARS_PER_TOKEN,
        }
        return LLMMessage("assistant", reply, {"usage": usage})


def shown(text: str, schema: dict[str, Any] | None) -> str:
    """A request without the schema at its end. A short form follows unless it shows the keys."""
    if schema is None:
        return text
    if text.endswith(json.dumps(schema)):
        text = text.rpartition("\n\n")[0]
    if all(f'"{key}"' in text for key in schema["properties"]):
        return text
    return f"{text}\nForm: {form(schema)}"


def form(schema: dict[str, Any]) -> str:
    """A schema in a few characters, such as `{"text_1".."text_9": [number 0..1 x3]}`."""
    if "properties" in schema:
        alike: dict[tuple[str, str], list[str]] = {}
        for key, value in schema["properties"].items():
            alike.setdefault((key.rstrip(digits), form(value)), []).append(f'"{key}"')
        parts = [f"{'..'.join([k[0], *k[1:][-1:]])}: {shape}" for (_, shape), k in alike.items()]
        return f"{{{', '.join(parts)}}}"
    if "items" in schema:
        counts = dict.fromkeys([schema.get("minItems", 0), schema.get("maxItems", "")])
        return f"[{form(schema['items'])} x{'..'.join(map(str, counts))}]"
    if "enum" in schema:
        return "|".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return "|".join(map(form, schema["anyOf"]))
    bounds = f"{schema.get('minimum', '')}..{schema.get('maximum', '')}"
    return f"{schema.get('type', 'any')} {bounds}".removesuffix(" ..")


def open_queue(queue: Path, runs: Iterable[str]) -> None:
    """Ready a queue's folder. Requests from before a kill go, as the runs will send them again."""
    shutil.rmtree(queue / "requests", ignore_errors=True)
    announce(queue, runs)
    shutil.copy(answer.__file__, queue)
    brief = Path(__file__).with_name("RELAY.md").read_text()
    answer.write(queue / "RELAY.md", brief.replace("QUEUE", str(queue)))


def announce(queue: Path, runs: Iterable[str]) -> None:
    """Tell the answering side which runs have not ended."""
    answer.write(queue / "running.json", json.dumps(list(runs)))
