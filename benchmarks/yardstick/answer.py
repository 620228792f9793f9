"""Takes replies on stdin, as JSON by request id, and prints a queue's next requests or DONE.

A copy lies in each queue's folder, so it imports only the standard library.
"""

import json
import re
import sys
import time
from pathlib import Path

#: Tools cut their output at 30,000 characters, and notes need a little room.
PAGE = 27_000
#: Seconds after which the call returns with what there is, before a tool gives up on it.
PATIENCE = 240
#: Seconds for which the requests must stay the same, as a run may send several at once.
SETTLE = 0.3
ID_LENGTH = 10
ENTRY = re.compile(rf'"([0-9a-f]{{{ID_LENGTH}}})"\s*:\s*')


def write(path: Path, text: str) -> None:
    """Replace a file at once, so that no reader and no kill sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def reply_path(queue: Path, request: str) -> Path:
    """Queues share their replies, so that a run keeps them if it moves to another queue."""
    return queue.parent / "replies" / f"{request}.txt"


def accept(queue: Path, given: str) -> None:
    """Store each well-formed reply. Entries are read one by one, so a broken one costs no other."""
    entries = list(ENTRY.finditer(given))
    faults = ["The input holds no request id."] if given.strip("{} \n") and not entries else []
    for entry, following in zip(entries, [*entries[1:], None], strict=False):
        body = given[entry.end() : following.start() if following else None]
        try:
            reply, end = json.JSONDecoder(strict=False).raw_decode(body)
            if body[end:].strip(",} \t\r\n"):
                raise json.JSONDecodeError("Extra data", body, end)
        except json.JSONDecodeError as error:
            near = body[max(error.pos - 30, 0) : error.pos + 30]
            faults.append(f"{entry[1]} is not valid JSON ({error.msg}, near {near!r}).")
            continue
        if not (path := reply_path(queue, entry[1])).exists():
            if not (queue / "requests" / f"{entry[1]}.json").exists():
                print(f"NOTE: {entry[1]} is not an open request.")
            write(path, reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False))
    if faults:
        write(queue / "invalid" / f"{time.time_ns()}.txt", given)
        print("ERROR:", *faults, "All other replies are kept. Open requests follow again.")


def open_requests(queue: Path) -> dict[str, dict[str, str]]:
    """The requests without a reply, oldest first."""
    paths = [p for p in queue.glob("requests/*.json") if not reply_path(queue, p.stem).exists()]
    paths.sort(key=lambda path: path.stat().st_mtime_ns)
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def next_page(queue: Path, part: int = 1) -> str:
    """Wait until a page is full, or every run has asked or ended, and return what to print."""
    deadline, before = time.monotonic() + PATIENCE, None
    while True:
        running = set(json.loads((queue / "running.json").read_text()))
        requests = open_requests(queue)
        if not running:
            return "DONE"
        blocks = [f"=== {name} ===\n{request['text']}\n\n" for name, request in requests.items()]
        settled = requests == before and running <= {r["run"] for r in requests.values()}
        if settled or sum(map(len, blocks)) > PAGE or time.monotonic() > deadline:
            break
        before = requests
        time.sleep(SETTLE)
    if not blocks:
        return "WAIT: no request is ready. Call again with {}."
    page, shown = blocks[0], 1
    while shown < len(blocks) and len(page) + len(blocks[shown]) <= PAGE:
        page, shown = page + blocks[shown], shown + 1
    if len(page) > part * PAGE:
        end = f"\nMORE: for the rest of this request, call again with the argument {part + 1}."
    else:
        end = f"END: answer the {shown} above. {len(blocks) - shown} more are waiting."
    return page[(part - 1) * PAGE : part * PAGE] + end


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if len(sys.argv) == 1 and not sys.stdin.isatty():
        accept(here, sys.stdin.read())
    print(next_page(here, *map(int, sys.argv[1:])))
