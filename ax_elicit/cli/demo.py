"""Tune the instruction of a small real model that routes support tickets."""

import argparse
from functools import partial

import ax_elicit
from ax_elicit.cli import options
from ax_elicit.demo import INSTRUCTION, LAYOUT, TASK, TICKETS
from ax_elicit.errors import require_count, require_extra

BATCH = 5
show = partial(print, flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_llm(parser, default="local")
    parser.add_argument("--trials", type=int, default=15, help="evaluations (default: 15)")
    parser.add_argument("--random-seed", type=int, default=0, help="(default: 0)")
    parser.add_argument("--target", default="google/flan-t5-base", help="the model being prompted")


def run(arguments: argparse.Namespace) -> None:
    from ax.api.client import Client

    from ax_elicit.llm import quote
    from ax_elicit.plugin.attachment import open_run
    from ax_elicit.plugin.clients import experiment_of

    require_extra("local", "The demo", "transformers")
    require_count("--trials", arguments.trials)
    client = Client()
    client.configure_experiment(parameters=[])
    client.configure_optimization(objective="accuracy")
    llm = options.llm_of(arguments)
    ax_elicit.configure(
        client, task=TASK, llm=llm, texts=[INSTRUCTION], random_seed=arguments.random_seed
    )
    from ax_elicit.demo.classifier import Classifier

    router = Classifier(TICKETS, LAYOUT, arguments.target)
    show(f"Tuning the instruction of {arguments.target}, with {arguments.llm} as the optimizer.")
    for done in range(0, arguments.trials, BATCH):
        show(f"\nRound {done // BATCH}" if done else "\nFirst batch")
        trials = client.get_next_trials(min(BATCH, arguments.trials - done))
        for feature in open_run(experiment_of(client)).features(INSTRUCTION.name):
            show(f"  feature {quote(feature.name)}: {quote(feature.high)}")
        for index, parameters in trials.items():
            instruction = str(parameters[INSTRUCTION.name])
            accuracy = router.accuracy(instruction)
            client.complete_trial(index, {"accuracy": accuracy})
            show(f"  {accuracy:.2f}  {quote(instruction)}")

    winner = ax_elicit.best(client)
    show("\nAccuracy on tickets that the search never saw")
    for label, arm in [("start", winner.baseline), ("winner", winner.parameters)]:
        instruction = str(arm[INSTRUCTION.name])
        show(f"  {label:6}  {router.accuracy(instruction, 'held-out'):.2f}  {quote(instruction)}")
