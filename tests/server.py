"""An HTTP server on loopback that speaks the providers' formats, and can misbehave."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ax_elicit import LLM
from ax_elicit.llm import EXAMPLE_MODEL
from ax_elicit.llm.backend import TURN
from benchmarks.simulated import SimulatedLLM

KEY = "sk-loopback-0123456789"
MODELS = {
    "openai": EXAMPLE_MODEL,
    "anthropic": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-3.5-flash",
    "groq": "groq/openai/gpt-oss-120b",
    "openrouter": f"openrouter/{EXAMPLE_MODEL}",
    "vllm": "hosted_vllm/meta-llama/Llama-3.1-8B-Instruct",
    "ollama": "ollama/llama3.3",
    "ollama_chat": "ollama_chat/llama3.3",
}
FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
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

    @property
    def cap(self):
        """The limit on the reply's tokens, under any provider's name for it."""
        body = self.body | self.body.get("options", {}) | self.body.get("generationConfig", {})
        names = ("max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict")
        return next((body[name] for name in names if name in body), None)


@dataclass
class Say:
    """`tokens` are the output tokens billed. `fields` are added to an OpenAI-style reply."""

    content: str
    finish: str = "stop"
    tokens: int | None = None
    refusal: str | None = None
    usage: bool = True
    fields: dict = field(default_factory=dict)


@dataclass
class Fail:
    """A `message` that is a dict is sent as the whole body."""

    status: int
    message: str | dict = "Something went wrong."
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
        self.once("write", lambda c: c.reply | {"texts": [*texts, *c.reply["texts"][len(texts) :]]})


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
    if schema := body.get("format") or body.get("generationConfig", {}).get("response_json_schema"):
        return schema
    if body.get("tools"):
        return body["tools"][0]["input_schema"]
    if output := body.get("output_format") or body.get("output_config", {}).get("format"):
        return with_counts(output["schema"])
    return json.loads("{" + text.rpartition("\n")[2].partition("{")[2])


def text_of(body):
    if "prompt" in body:
        return body["prompt"].removeprefix("### User:\n").removesuffix("\n\n")
    turns = body["contents"] if "contents" in body else body["messages"]
    contents = [
        turn.get("parts") or turn["content"] for turn in turns if turn.get("role") != "system"
    ]
    return TURN.join(c if isinstance(c, str) else c[0]["text"] for c in contents)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/api/show":  # litellm asks Ollama about its model
            return self.respond(200, {"model_info": {"llama.context_length": 131072}}, {})
        text = text_of(body)
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "")
        with server.lock:
            # A benchmark's target model gets a system prompt.
            is_chat = any(message["role"] == "system" for message in body.get("messages", []))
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
            whole = isinstance(outcome.message, dict)
            self.respond(outcome.status, outcome.message if whole else error, outcome.headers)
        elif outcome != DROP:
            said = outcome if isinstance(outcome, Say) else Say(json.dumps(outcome))
            self.respond(200, self.completion(call, said), {})

    def completion(self, call, said):
        tokens = len(call.text) // 4, said.tokens or len(said.content) // 4 + 1
        if self.path.endswith(":generateContent"):
            content = {"role": "model", "parts": [{"text": said.content}]}
            names = ("promptTokenCount", "candidatesTokenCount", "totalTokenCount")
            usage = {"usageMetadata": dict(zip(names, [*tokens, sum(tokens)], strict=True))}
            candidate = {"content": content, "finishReason": FINISH_REASONS[said.finish]}
            return {"candidates": [candidate]} | (usage if said.usage else {})
        common = {"id": "1", "model": call.body["model"]}
        message = {"role": "assistant", "content": said.content}
        if self.path in ("/api/generate", "/api/chat"):
            return {
                "model": call.body["model"],
                **(
                    {"message": message} if self.path == "/api/chat" else {"response": said.content}
                ),
                "done": True,
                "done_reason": said.finish,
                "prompt_eval_count": tokens[0],
                "eval_count": tokens[1],
            }
        if self.path.endswith("/messages"):
            return common | {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": said.content}],
                "stop_reason": STOP_REASONS[said.finish],
                "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]},
            }
        if said.refusal:
            message |= {"content": None, "refusal": said.refusal}
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        usage = {"usage": dict(zip(names, [*tokens, sum(tokens)], strict=True))}
        return common | {
            "object": "chat.completion",
            "created": 1,
            "choices": [{"index": 0, "message": message, "finish_reason": said.finish}],
            **(usage if said.usage else {}),
            **said.fields,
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
