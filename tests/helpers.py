import json
import re
from dataclasses import dataclass
from pathlib import Path

from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.service.ax_client import AxClient, ObjectiveProperties

import ax_elicit
from ax_elicit.core.method import SurrogateSettings
from ax_elicit.methods import Paper, register
from ax_elicit.methods.elicit.directed import Directed
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.writing.text import canonical
from benchmarks.simulated import score

ROOT = Path(__file__).parents[1]
TASK = "Route a support ticket to one of four teams."
SEED = "Route this ticket: {ticket}"
TEMPERATURE = RangeParameterConfig("temperature", (0.0, 1.0), "float")
MODEL = ChoiceParameterConfig("model", ["small", "large"], "str", is_ordered=False)


def prompt(seeds=(SEED,), **rules):
    return ax_elicit.Text("prompt", seeds=seeds, **rules)


def configure(client, llm, texts=None, **settings):
    settings = {"task": TASK, "random_seed": 0} | settings
    ax_elicit.configure(client, llm=llm, texts=[prompt()] if texts is None else texts, **settings)
    return client


def bare_client(parameters=(), objective="score", constraints=(), storage=None, **experiment):
    client = Client(storage)
    client.configure_experiment(parameters=parameters, name="test", **experiment)
    client.configure_optimization(objective=objective, outcome_constraints=constraints)
    return client


def new_client(llm, texts=None, parameters=(), objective="score", constraints=(), **settings):
    return configure(bare_client(parameters, objective, constraints), llm, texts, **settings)


def new_service(llm, texts=None, parameters=(), minimize=False, db=None, **settings):
    client = AxClient(verbose_logging=False, db_settings=db)
    client.create_experiment(
        name="test",
        parameters=list(parameters),
        objectives={"score": ObjectiveProperties(minimize=minimize)},
    )
    return configure(client, llm, texts, **settings)


def evaluate(parameters):
    return {"score": score(parameters["prompt"])}


def ask(client, n=5):
    trials = client.get_next_trials(n)
    return trials[0] if isinstance(client, AxClient) else trials


def texts_of(trials):
    return [parameters["prompt"] for parameters in trials.values()]


def play(client, rounds, n=5, evaluate=evaluate):
    """Ask and tell, and return the trials."""
    trials = {}
    for _ in range(rounds):
        for index, parameters in ask(client, n).items():
            client.complete_trial(index, evaluate(parameters))
            trials[index] = parameters
    return trials


def tell(client, parameters, data):
    index = client.attach_trial(parameters)
    client.complete_trial(index, data)
    return index


def all_texts(client):
    return [a.parameters["prompt"] for t in experiment_of(client).trials.values() for a in t.arms]


def distinct(texts):
    return len(set(map(canonical, texts))) == len(texts)


def strings(pattern, text):
    """The JSON values that follow `pattern` at the start of a request's line."""
    value = r'"(?:[^"\\]|\\.)*"|\[.*\]'
    return [json.loads(found) for found in re.findall(rf"^{pattern}({value})", text, re.M)]


@register
@dataclass(frozen=True, kw_only=True)
class QuickPaper(Paper):
    """The paper's requests, without the minutes that its fits take over a test suite."""

    name = "quick paper"
    refits = False

    @property
    def surrogate_settings(self):
        return SurrogateSettings(wording=False, rating_batch=self.rating_batch)


@register
@dataclass(frozen=True, kw_only=True)
class Orders(Directed):
    """The small writer's steps under the full instructions: a round of many different requests."""

    name = "orders"
