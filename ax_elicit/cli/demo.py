"""Tune the instruction of a small real model that routes support tickets."""

import argparse
from functools import partial
from pathlib import Path

import ax_elicit
from ax_elicit.cli import options
from ax_elicit.demo import INSTRUCTION, LAYOUT, TASK, TICKETS
from ax_elicit.errors import require_count, require_extra

show = partial(print, flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_llm(parser, default="local")
    parser.add_argument("--trials", type=int, default=15, help="texts to try (default: 15)")
    parser.add_argument("--random-seed", type=int, default=0, help="(default: 0)")
    parser.add_argument("--target", default="google/flan-t5-base", help="the model being prompted")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the run, for a report")


def run(arguments: argparse.Namespace) -> None:
    from ax_elicit.llm import quote
    from ax_elicit.llm.connection import backend_of
    from ax_elicit.plugin.attachment import open_run
    from ax_elicit.plugin.clients import experiment_of
    from ax_elicit.plugin.reading import read_calls

    require_extra("local", "The demo", "transformers")
    require_count("--trials", arguments.trials)
    llm, name = options.llm_of(arguments), INSTRUCTION.name
    backend_of(llm)  # a mistyped model is refused before the target is downloaded
    from ax_elicit.demo.classifier import Classifier

    router = Classifier(TICKETS, LAYOUT, arguments.target)

    def follow(event: "ax_elicit.Event") -> None:
        experiment = experiment_of(event.client)
        if event.parameters and event.metrics and event.trial_index is not None:
            tickets = read_calls(experiment.trials[event.trial_index]).calls
            show(
                f"  {event.metrics['accuracy']:.2f} on {tickets:2}  {quote(event.parameters[name])}"
            )
        elif event.kind == "round":
            features = [feature.name for feature in open_run(experiment).features(name)]
            show(f"  features: {quote(features)}\n" if features else "")
        elif event.kind == "end" and not event.error:
            show(f"That took {event.calls} calls of the model.")

    show(f"Tuning the instruction of {arguments.target}, with {arguments.llm} as the optimizer.")
    show("Each text starts on a few tickets, and gets more while it could be the best.\n")
    client = ax_elicit.optimize(
        lambda arm, ticket: router.check(arm[name], ticket),
        task=TASK,
        llm=llm,
        texts=[INSTRUCTION],
        objective="accuracy",
        examples=router.split("search"),
        holdout=router.split("held-out"),
        max_trials=arguments.trials,
        random_seed=arguments.random_seed,
        callbacks=[follow],
        path=arguments.save,
    )
    best = ax_elicit.best(client)
    if check := best.held_out:
        show(f"Accuracy on {check.examples} tickets that the search never saw:")
        show(f"  start   {check.baseline:.2f}  {quote(best.baseline[name])}")
        show(f"  winner  {check.winner:.2f}  {quote(best.parameters[name])}")
