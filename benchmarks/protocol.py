"""The paper's protocol: its ten tasks, for any litellm optimizer and target.

It prints a cost estimate, and runs only with --yes. See docs/benchmarks.md for the data folder.
"""

import argparse
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import diskcache

from ax_elicit import LLM, Text
from ax_elicit.llm.remote import Hosted, load_litellm
from benchmarks.runner import folder, run_all
from benchmarks.search import NAMES, PEERS, Problem, first_batch, search
from benchmarks.summary import compare

NUMBER = r"-?\d[\d,]*(?:\.\d+)?"
#: An option's letter, but not the article in "A good question".
LETTER = r"(?<![\w'])(?:[B-F]|A(?! (?!is |because )[a-z]))(?![\w'])"
TASKS = {
    "gsm8k": (NUMBER, "Solve a grade-school math word problem. The last number is the answer."),
    "mmlu": (LETTER, "Answer a multiple-choice question on an academic subject with its letter."),
    "boolean_expressions": (r"(?i)\b(?:true|false)\b", "Evaluate a Boolean expression."),
    "disambiguation_qa": (LETTER, "Pick the option that names a pronoun's antecedent, if any."),
    "tracking_shuffled_objects_five_objects": (LETTER, "Pick who holds what after swaps."),
    "penguins_in_a_table": (LETTER, "Pick the option that answers a question about a table."),
    "causal_judgement": (r"(?i)\b(?:yes|no)\b", "Answer a causal question with yes or no."),
    "formal_fallacies": (r"(?i)\b(?:in)?valid\b", "Say whether an argument is valid or invalid."),
    "snarks": (LETTER, "Pick the sarcastic one of two statements."),
    "hyperbaton": (LETTER, "Pick the sentence whose adjectives are in the correct order."),
}
#: For the estimate: tokens of a system prompt, of an answer, and of a run of the optimizer.
PROMPT_TOKENS, ANSWER_TOKENS, OPTIMIZER_TOKENS = 150, 250, {"paper": 800_000, "other": 120_000}


def questions(data: Path, task: str) -> list[tuple[str, str]]:
    """All of a task's questions with their answers, in a fixed random order."""
    if task in ("gsm8k", "mmlu"):
        files = sorted((data / task).glob("test.jsonl" if task == "gsm8k" else "*.jsonl"))
        if not files:
            raise SystemExit(f"{data / task} has no test questions. See docs/benchmarks.md.")
        rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        found = [
            (row["question"], row["answer"].rpartition("####")[2])
            if task == "gsm8k"
            else (
                "\n".join([row["question"], *map("({}) {}".format, "ABCD", row["choices"])]),
                row["answer"] if isinstance(row["answer"], str) else "ABCD"[row["answer"]],
            )
            for row in rows
        ]
    else:
        examples = json.loads((data / "bbh" / f"{task}.json").read_text())["examples"]
        found = [(example["input"], example["target"]) for example in examples]
    return random.Random(0).sample(found, len(found))


def answer_in(task: str, reply: str) -> str | float | None:
    """The last match of the task's pattern."""
    last = next(reversed(re.findall(TASKS[task][0], reply)), None)
    return last and (float(last.replace(",", "")) if task == "gsm8k" else last.lower())


def problem_of(arguments: argparse.Namespace, task: str) -> Problem:
    """Winners are verified on further questions, or on the same if the task has no more."""
    every, n = questions(arguments.data, task), arguments.questions
    cache = diskcache.Cache(folder() / "evaluations")

    def correct(prompt: str, question: str, answer: str) -> bool:
        if (key := (arguments.target, prompt, question)) not in cache:
            response = load_litellm().completion(
                model=arguments.target,
                messages=[
                    {"role": "system", "content": prompt},
                    {"role": "user", "content": question},
                ],
                temperature=0,
                max_retries=5,
            )
            cache[key] = response.choices[0].message.content or ""
        return answer_in(task, cache[key]) == answer_in(task, answer)

    def accuracy(prompt: str, asked: list[tuple[str, str]]) -> float:
        with ThreadPoolExecutor(8) as pool:
            return sum(pool.map(lambda pair: correct(prompt, *pair), asked)) / len(asked)

    return Problem(
        TASKS[task][1],
        Text("prompt", description="the system prompt of the model that does the task"),
        lambda prompt: accuracy(prompt, every[:n]),
        lambda prompt: accuracy(prompt, every[n : 2 * n] or every),
    )


def estimate(arguments: argparse.Namespace) -> None:
    runs = arguments.seeds * len(arguments.methods) * (arguments.trials + 1)
    asked = [
        q for t in arguments.tasks for q, _ in questions(arguments.data, t)[: arguments.questions]
    ]
    own = sum(OPTIMIZER_TOKENS["paper" if "paper" in m else "other"] for m in arguments.methods)
    own *= arguments.seeds * len(arguments.tasks) * arguments.trials / 30
    read = runs * sum(len(question) / 4 + PROMPT_TOKENS for question in asked)
    for model, tokens in [
        (arguments.target, (read, runs * len(asked) * ANSWER_TOKENS)),
        (arguments.llm, (0.85 * own, 0.15 * own)),
    ]:
        price = Hosted(LLM(model)).price
        cost = (
            f"${(price[0] * tokens[0] + price[1] * tokens[1]) / 1e6:,.2f}"
            if price
            else "no known price"
        )
        print(f"{model}: about {sum(tokens):,.0f} tokens, {cost}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--llm", required=True, help="the optimizer")
    parser.add_argument("--target", required=True, help="the model being prompted")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="TASK")
    parser.add_argument("--methods", nargs="+", choices=NAMES, default=["elicit", *PEERS])
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--questions", type=int, default=500)
    parser.add_argument("--yes", action="store_true", help="spend the money")


def main(arguments: argparse.Namespace) -> None:
    estimate(arguments)
    if not arguments.yes:
        print("Nothing was sent. Add --yes to run.")
        return
    llm = LLM(arguments.llm)
    for task in arguments.tasks:
        problem = problem_of(arguments, task)
        shared = {k: getattr(arguments, k) for k in ("target", "questions", "trials")}

        def begin(seed, problem=problem, **_):
            return {"first": first_batch(problem, llm, seed)}

        def run(method, seed, trials, problem=problem, task=task, **_):
            start = {"task": task, "llm": llm.name, "seed": seed}
            (first,) = run_all("first_batches", begin, [start])
            return search(problem, method, llm, first["first"], seed, trials)

        cases = [
            {"task": task, "llm": llm.name, **shared, "seed": seed, "method": method}
            for seed in range(arguments.seeds)
            for method in arguments.methods
        ]
        compare(f"protocol-{task}", run_all("protocol", run, cases))
