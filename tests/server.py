"""An HTTP server on loopback that speaks OpenAI's and Anthropic's formats, and can misbehave."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ax_elicit import LLM
from benchmarks.simulated import SimulatedLLM

KEY = "sk-loopback-0123456789"
MODELS = {"openai": "openai/gpt-4o-mini", "anthropic": "anthropic/claude-sonnet-4-5"}
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}


@dataclass
class Call:
    """A request, and the reply that a well-behaved model would give."""

    kind: str
    text: str
    body: dict
    reply: dict
    key: str
    time: float = field(default_factory=time.monotonic)


@dataclass
class Say:
    content: str
    finish: str = "stop"


@dataclass
class Fail:
    status: int
    message: str = "Something went wrong."
    headers: dict = field(default_factory=dict)


DROP, HANG = "drop", "hang"


class Server(ThreadingHTTPServer):
    """`behave(call)` may return a dict, `Say`, `Fail`, `DROP` or `HANG` in place of the reply."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, wire="openai"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.wire = wire
        self.model = SimulatedLLM()
        self.calls = []
        self.behave = lambda call: None
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def llm(self, **settings):
        return LLM(MODELS[self.wire], **{"api_base": self.url, "api_key": KEY} | settings)

    def asked(self, kind):
        return [call.text for call in self.calls if call.kind == kind]

    def once(self, kind, change, times=1):
        """Answer the next requests of a kind with `change(call)`."""
        left = iter(range(times))
        self.behave = lambda c: change(c) if c.kind == kind and next(left, -1) >= 0 else None

    def slip_in(self, *texts):
        """Make `texts` the first drafts of the next reply."""
        self.once("write", lambda c: {"texts": [*texts, *c.reply["texts"][len(texts) :]]})


def with_counts(schema):
    """Anthropic takes no item counts, so litellm moves them into descriptions."""
    for entry in schema["properties"].values():
        for end, count in re.findall(
            r"(min|max)imum number of items: (\d+)", str(entry.get("description"))
        ):
            entry[f"{end}Items"] = int(count)
    return schema


def schema_of(body, text):
    if "response_format" in body:
        return body["response_format"]["json_schema"]["schema"]
    if body.get("tools"):
        return body["tools"][0]["input_schema"]
    if output := body.get("output_format") or body.get("output_config", {}).get("format"):
        return with_counts(output["schema"])
    return json.loads(text.rpartition("must fit this JSON schema: ")[2])


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        content = body["messages"][-1]["content"]
        text = content if isinstance(content, str) else content[0]["text"]
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "")
        with server.lock:
            is_chat = body["messages"][0]["role"] == "system"  # a benchmark's target model
            reply = {} if is_chat else server.model.answer(text, schema_of(body, text))
            call = Call(
                "chat" if is_chat else server.model.requests[-1][0],
                text,
                body,
                reply,
                key.split(" ")[-1],
            )
            server.calls.append(call)
            outcome = server.behave(call)
        outcome = reply if outcome is None else outcome
        if outcome == HANG:
            server.closing.wait(120)
        elif isinstance(outcome, Fail):
            error = {"type": "error", "error": {"type": "api_error", "message": outcome.message}}
            self.respond(outcome.status, error, outcome.headers)
        elif outcome != DROP:
            said = outcome if isinstance(outcome, Say) else Say(json.dumps(outcome))
            self.respond(200, self.completion(call, said), {})

    def completion(self, call, said):
        tokens = len(call.text) // 4, len(said.content) // 4 + 1
        common = {"id": "1", "model": call.body["model"]}
        if self.path.endswith("/messages"):
            return common | {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": said.content}],
                "stop_reason": STOP_REASONS[said.finish],
                "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]},
            }
        message = {"role": "assistant", "content": said.content}
        return common | {
            "object": "chat.completion",
            "created": 1,
            "choices": [{"index": 0, "message": message, "finish_reason": said.finish}],
            "usage": {
                "prompt_tokens": tokens[0],
                "completion_tokens": tokens[1],
                "total_tokens": sum(tokens),
            },
        }

    def respond(self, status, payload, headers):
        data = json.dumps(payload).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"content-type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)
