"""The surrogate and the sampler alone, given some random observations."""

import random
import tempfile
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

from ax_elicit.llm import LLM, BadReply
from ax_elicit.methods import LLAMBO
from ax_elicit.methods.llambo import sampler, surrogate
from ax_elicit.methods.llambo.problem import Observation
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.text_adapter import context_of
from benchmarks.llambo import measures
from benchmarks.llambo.optimizers import Search, client_of, smac_scenario, tpe_study
from benchmarks.llambo.regret import llm_of
from benchmarks.llambo.tasks import task_of

CANDIDATES = 10
SURROGATES = {
    "llambo": LLAMBO.published(),
    "llambo-monte-carlo": LLAMBO.published(surrogate="monte_carlo"),
    "llambo-no-context": LLAMBO.published(anonymous=True),
}


@cache
def _observe(task: str, seed: int, observed: int) -> tuple[Search, list[dict]]:
    """A search with random observations, and other random configurations."""
    drawn = task_of(task).random(CANDIDATES + observed, seed)
    return Search(task_of(task), seed).evaluate_all(drawn[CANDIDATES:]), drawn[:CANDIDATES]


@cache
def _new_scores(task: str, seed: int, observed: int) -> np.ndarray:
    search, new = _observe(task, seed, observed)
    return -np.array([search.task.loss(configuration) for configuration in new])


def _brief(search: Search, llm: str | LLM, method: LLAMBO):
    """The caller, the search space, the problem and the history, as the package's node has them."""
    task, method = search.task, replace(method, data=search.task.data)
    client = client_of(search, llm_of(llm, search.seed, method), method)
    context = context_of(experiment_of(client))
    history = [
        Observation(configuration, {task.metric: task.sign * loss}, -loss)
        for configuration, loss in zip(search.configurations, search.losses, strict=True)
    ]
    return context.caller, context.ordinary, method.problem(context), history


def _gp(search: Search, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    model = SingleTaskGP(
        torch.tensor(search.points), -torch.tensor(search.losses).double()[:, None]
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        posterior = model.posterior(torch.tensor(points), observation_noise=True)
        return posterior.mean.numpy()[:, 0], posterior.variance.sqrt().numpy()[:, 0]


def _forest(search: Search, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from smac import AlgorithmConfigurationFacade  # its forest takes scores of any sign

    with tempfile.TemporaryDirectory() as folder:
        model = AlgorithmConfigurationFacade.get_model(
            smac_scenario(search, folder), ratio_features=1, min_samples_split=2, min_samples_leaf=1
        )
    mean, variance = model.train(search.points, -np.array(search.losses)[:, None]).predict(points)
    return mean[:, 0], variance[:, 0] ** 0.5


def predict(task: str, seed: int, method: str, llm: str | LLM, observed: int, samples: int) -> dict:
    """Empty if the new configurations all score alike, or the LLM gives no valid reply."""
    search, new = _observe(task, seed, observed)
    truth = _new_scores(task, seed, observed)
    if not np.ptp(truth):
        return {}
    if method in SURROGATES:
        settings = replace(SURROGATES[method], predictions=samples)
        caller, _, problem, history = _brief(search, llm, settings)
        try:
            rows = surrogate.sample_predictions(caller, problem, history, new, random.Random(seed))
        except BadReply:
            return {}
        mean, std = rows.mean(axis=0), rows.std(axis=0)
    else:
        mean, std = {"gp": _gp, "smac": _forest}[method](search, search.task.points(new))
    return measures.of_predictions(mean, std, truth, -min(search.losses))


def sample(task: str, seed: int, method: str, llm: str | LLM, observed: int) -> dict:
    """Empty if the LLM gives fewer than two valid candidates."""
    search, new = _observe(task, seed, observed)
    if method == "llambo":
        settings = LLAMBO.published(candidates=CANDIDATES)
        caller, space, problem, history = _brief(search, llm, settings)
        goal = -search.task.sign * sampler.target_score(
            history, -min(search.losses), settings.alpha
        )
        rng, target = random.Random(seed), {search.task.metric: goal}
        new = sampler.propose(caller, problem, space.admit, CANDIDATES, rng, history, target)
    elif method != "random":
        _, ask = tpe_study(search, multivariate=method == "tpe-multivariate")
        drawn = [ask().params for _ in range(CANDIDATES)]
        new = [search.task.configuration(map(values.get, search.names)) for values in drawn]
    if len(new) < 2:
        return {}
    points = search.task.points(new)
    return {
        "losses": [search.task.loss(configuration) for configuration in new],
        "candidates": len(new),
        "generalized variance": measures.generalized_variance(points),
        "log-likelihood": measures.log_likelihood(points, search.points),
    }


def report_predictions(runs: pd.DataFrame) -> None:
    columns = ["RMSE", "R²", "regret", "log density", "coverage", "sharpness"]
    for observed, own in runs.groupby("observed"):
        title = f"Surrogates after {observed} observations; R² and log density are medians"
        measures.compare(title, own, columns, floorless=["R²", "log density"])


def report_samples(runs: pd.DataFrame) -> None:
    regrets = measures.regrets(runs)
    runs = runs.assign(**{"mean regret": regrets.map(np.mean), "best regret": regrets.map(np.min)})
    columns = ["candidates", "mean regret", "best regret", "generalized variance", "log-likelihood"]
    for observed, own in runs.groupby("observed"):
        measures.compare(f"Samplers after {observed} observations", own, columns)
