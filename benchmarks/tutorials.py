"""Execute the tutorials with a relayed model, and store their outputs in the notebooks.

All notebooks share one queue, and each runs in an empty folder. Give the queue's RELAY.md to a
model that has seen nothing else. Replies are kept beside the queue, so a notebook whose requests
have not changed runs again without one.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import nbformat
from ax.core.llm_provider import LLMMessage
from nbclient import NotebookClient

from benchmarks.yardstick import answer
from benchmarks.yardstick.relay import Relay, announce, open_queue

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("tutorials/*.ipynb"))
#: A name with no price, so that no output claims a hosted model or a cost.
MODEL = "openai/relayed"
#: An open request that comes again after this many seconds was given up. Sooner, it is a twin.
RESENT = 60
WIDGET = "application/vnd.jupyter.widget-view+json"


class RelayServer(ThreadingHTTPServer):
    """An OpenAI-style endpoint on loopback, for all the processes of one run."""

    def __init__(self, relay: Relay) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._relay, self._lock = relay, threading.Lock()
        self._latest: dict[str, tuple[float, Future[LLMMessage]]] = {}

    def __enter__(self) -> "RelayServer":
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def reply(self, body: dict[str, Any]) -> LLMMessage:
        """A resent request waits for the first one's reply, which a later execution will find."""
        messages = [LLMMessage(turn["role"], turn["content"]) for turn in body.pop("messages")]
        key, now = json.dumps([message.content for message in messages]), time.monotonic()
        with self._lock:
            since, reply = self._latest.get(key, (now, Future()))
            if is_new := reply.done() or now - since < RESENT:
                self._latest[key] = now, (reply := Future())
        if is_new:
            reply.set_result(self._relay.generate(messages, **body))
        return reply.result()


class Handler(BaseHTTPRequestHandler):
    server: RelayServer

    def log_message(self, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        reply = self.server.reply(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        message = {"role": "assistant", "content": reply.content}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        data = json.dumps({"model": MODEL, "choices": [choice], **reply.metadata}).encode()
        with suppress(OSError):  # the client has given up
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)


def execute(book: nbformat.NotebookNode, model: str, url: str, folder: Path) -> None:
    """Run a notebook in a folder. Its progress bars and the machine's metadata are not kept."""
    environment = os.environ | {
        "TUTORIAL_LLM": model,
        "OPENAI_API_BASE": url,
        "OPENAI_API_KEY": "loopback",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    client = NotebookClient(
        book, record_timing=False, store_widget_state=False, coalesce_streams=True
    )
    client.execute(cwd=str(folder), env=environment)
    book.metadata.language_info = {"name": "python"}
    for cell in book.cells:
        if cell.cell_type == "code":
            cell.outputs = [own for own in cell.outputs if WIDGET not in own.get("data", {})]


def refresh(path: Path, queue: Path) -> None:
    """Replace a notebook's outputs. The files that it writes are kept in the queue's folder."""
    book = nbformat.read(path, as_version=4)
    folder = Path(tempfile.mkdtemp(prefix=f"{path.stem}-", dir=queue))
    with RelayServer(Relay(queue, path.stem)) as server:
        execute(book, MODEL, server.url, folder)
    nbformat.write(book, path)
    print(f"{path.name} is done. Its files are in {folder}.", flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queue", type=Path, help="a folder for the requests")
    parser.add_argument("notebooks", type=Path, nargs="*", default=NOTEBOOKS, help="(default: all)")


def main(arguments: argparse.Namespace) -> None:
    queue = arguments.queue.resolve()
    open_queue(queue, [path.stem for path in arguments.notebooks])
    print(f"Have a model follow {queue / 'RELAY.md'}", flush=True)
    with ThreadPoolExecutor(len(arguments.notebooks)) as pool:
        runs = {pool.submit(refresh, path, queue): path.stem for path in arguments.notebooks}
        while running := wait(runs, timeout=1).not_done:
            # The answering side waits for every announced run, and some evaluate for minutes.
            asking = {request["run"] for request in answer.open_requests(queue).values()}
            announce(queue, asking or [runs[run] for run in running])
    announce(queue, [])
    for run in runs:
        run.result()
