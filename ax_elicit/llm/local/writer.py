"""A small chat model on the CPU, decoding under the reply's schema."""

import json
import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from rapidfuzz.distance import Prefix

from ax_elicit.llm.backend import Completion, Prompt, TooLong, messages
from ax_elicit.llm.local.hub import prepare_writer

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the runtime starts

import onnxruntime_genai as og

#: Reading a prompt takes longer than writing the reply, and its cache takes 0.4 MB a token.
MAX_CONTEXT = 3072
MIN_REPLY = 384
#: Tokens read at a time, so that Ctrl-C is noticed within seconds.
READ_STEP = 128
_ONE_LINE = {
    "x-guidance": {"whitespace_flexible": False, "key_separator": ": ", "item_separator": ", "}
}


class ChatModel:
    """Answers one prompt at a time."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "genai_config.json").read_text(encoding="utf-8"))
        self._context = min(config["model"]["context_length"], MAX_CONTEXT)
        runtime = og.Config(str(folder))
        threads = {"intra_op_num_threads": torch.get_num_threads()}  # by default, half the cores
        runtime.overlay(json.dumps({"model": {"decoder": {"session_options": threads}}}))
        self._model = og.Model(runtime)
        self._tokenizer = og.Tokenizer(self._model)
        self._lock = threading.Lock()
        self._generator: Any = None
        self._settings: object = None

    def complete(self, prompt: Prompt) -> Completion:
        chat = json.dumps([m | {"content": m["content"].strip()} for m in messages(prompt.text)])
        with self._lock:
            tokens = self._tokenizer.encode(
                self._tokenizer.apply_chat_template(chat, add_generation_prompt=True)
            )
            if len(tokens) > self._context - MIN_REPLY:
                raise TooLong(f"the local writer reads at most {self._context - MIN_REPLY} tokens")
            room = min(prompt.max_tokens or self._context, self._context - len(tokens) - 1)
            capacity = min(((len(tokens) + room) // 256 + 1) * 256, self._context)
            generator = self._read(prompt, tokens, capacity)
            finish_reason = "length"
            for _ in range(room):
                generator.generate_next_token()
                if generator.is_done():
                    finish_reason = "stop"
                    break
            reply = generator.get_sequence(0)[len(tokens) :]
            return Completion(self._tokenizer.decode(reply), finish_reason, len(tokens), len(reply))

    def _read(self, prompt: Prompt, tokens: Any, capacity: int) -> Any:
        """A generator that has read `tokens`, skipping what they share with the last prompt."""
        shared = 0
        if self._settings == (settings := (prompt.schema, prompt.temperature, capacity)):
            last = self._generator.get_sequence(0)
            shared = Prefix.similarity(tokens[:-1].tolist(), last.tolist())
        self._settings = None  # until the generator is in a known state
        if shared:
            self._generator.rewind_to(shared)
        else:
            self._generator = None  # free its cache first
            options = og.GeneratorParams(self._model)
            options.set_search_options(
                max_length=capacity,
                do_sample=bool(prompt.temperature),
                temperature=prompt.temperature or 1.0,
                random_seed=prompt.seed,
            )
            options.set_guidance("json_schema", json.dumps(prompt.schema | _ONE_LINE))
            self._generator = og.Generator(self._model, options)
        for start in range(shared, len(tokens), READ_STEP):
            self._generator.append_tokens(tokens[start : start + READ_STEP])
        self._settings = settings
        return self._generator


@lru_cache(maxsize=1)
def load_writer(name: str) -> ChatModel:
    """The writer of that name, downloaded and converted if need be."""
    return ChatModel(prepare_writer(name))
