"""The optimizers that are compared, each from its own package. All minimize a loss."""

import logging
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import joblib
import numpy as np
import torch
from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.core.search_space import SearchSpace
from botorch.acquisition import LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.optim.fit import fit_gpytorch_mll_torch
from gpytorch.kernels import Kernel, MaternKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood

import ax_elicit
from ax_elicit import LLM
from ax_elicit.methods import LLAMBO
from benchmarks.llambo.tasks import Task

STARTS = 5


@dataclass
class Search:
    """The trials so far. Optimizers add to them until there are `trials`."""

    task: Task
    seed: int
    trials: int = 0
    configurations: list[dict] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    def evaluate(self, configuration: dict) -> float:
        self.losses.append(self.task.loss(configuration))
        self.configurations.append(configuration)
        return self.losses[-1]

    def evaluate_point(self, point) -> float:
        return self.evaluate(self.task.configuration(point))

    def evaluate_all(self, configurations: list[dict]) -> "Search":
        for configuration in configurations:
            self.evaluate(configuration)
        return self

    @property
    def points(self) -> np.ndarray:
        return self.task.points(self.configurations)

    @property
    def left(self) -> range:
        return range(len(self.losses), self.trials)

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.task.parameters]


def client_of(search: Search, llm: LLM | None = None, method: LLAMBO | None = None) -> Client:
    """With the search's trials. Without an `llm`, it is plain Ax, past its initialization."""
    task, client = search.task, Client(random_seed=search.seed)
    client.set_experiment(Experiment(SearchSpace([p.clone() for p in task.parameters])))
    client.configure_optimization(objective=f"-{task.metric}" if task.sign > 0 else task.metric)
    if llm is None:
        client.configure_generation_strategy(
            initialization_budget=STARTS, initialize_with_center=False
        )
    else:
        ax_elicit.configure(
            client, task=task.description, llm=llm, method=method, random_seed=search.seed
        )
    for configuration, loss in zip(search.configurations, search.losses, strict=True):
        client.complete_trial(client.attach_trial(configuration), {task.metric: task.sign * loss})
    return client


def ax(search: Search, llm: LLM | None = None, method: LLAMBO | None = None) -> Client:
    client, task = client_of(search, llm, method), search.task
    for _ in search.left:
        ((index, configuration),) = client.get_next_trials(1).items()
        client.complete_trial(index, {task.metric: task.sign * search.evaluate(configuration)})
    return client


def random(search: Search) -> None:
    search.evaluate_all(search.task.random(search.trials, search.seed)[len(search.losses) :])


class DeepKernel(Kernel):
    """A Matérn-5/2 on the outputs of a small network (Wilson et al. 2016)."""

    def __init__(self, d: int) -> None:
        super().__init__()
        layers = [torch.nn.Linear(d, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8)]
        self.network = torch.nn.Sequential(*layers)
        self.outer = ScaleKernel(MaternKernel())

    def forward(self, x1, x2, **params):
        return self.outer.forward(self.network(2 * x1 - 1), self.network(2 * x2 - 1), **params)


def deep_kernel(search: Search) -> None:
    torch.manual_seed(search.seed)
    d = len(search.names)
    for _ in search.left:
        Y = torch.tensor(search.losses).double()[:, None]
        model = SingleTaskGP(torch.tensor(search.points), Y, covar_module=DeepKernel(d).double())
        fit_gpytorch_mll_torch(
            ExactMarginalLogLikelihood(model.likelihood, model),
            step_limit=50,
            optimizer=lambda parameters: torch.optim.Adam(parameters, lr=0.02),
        )
        point, _ = optimize_acqf(
            LogExpectedImprovement(model.eval(), Y.min(), maximize=False),
            torch.tensor([[0.0] * d, [1.0] * d]).double(),
            q=1,
            num_restarts=4,
            raw_samples=512,
            options={"maxiter": 30},
        )
        search.evaluate_point(point[0])


def skopt(search: Search) -> None:
    from skopt import gp_minimize

    with warnings.catch_warnings(action="ignore"):
        gp_minimize(
            search.evaluate_point,
            [(0.0, 1.0)] * len(search.names),
            x0=search.points.tolist(),
            y0=list(search.losses),
            n_calls=len(search.left),
            n_initial_points=0,
            random_state=search.seed,
        )


def tpe_study(search: Search, multivariate: bool):
    """A study with the search's trials, and a function that asks it for a trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=0, multivariate=multivariate, constant_liar=False, seed=search.seed
        )
    study = optuna.create_study(sampler=sampler)
    space = dict.fromkeys(search.names, optuna.distributions.FloatDistribution(0, 1))
    for point, loss in zip(search.points.tolist(), search.losses, strict=True):
        values = dict(zip(space, point, strict=True))
        study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=loss))
    return study, lambda: study.ask(space)


def tpe(search: Search) -> None:
    study, ask = tpe_study(search, multivariate=True)
    for _ in search.left:
        trial = ask()
        study.tell(trial, search.evaluate_point([trial.params[name] for name in search.names]))


def smac_scenario(search: Search, folder: str):
    """Its parameters sort in the task's order, as its model's columns do."""
    from ConfigSpace import ConfigurationSpace
    from smac import Scenario

    logging.getLogger("smac").setLevel(logging.ERROR)
    space = {f"x{i:03}": (0.0, 1.0) for i in range(len(search.names))}
    return Scenario(
        ConfigurationSpace(space, seed=search.seed),
        output_directory=Path(folder),
        deterministic=True,
        n_trials=max(search.trials, 1),
        seed=search.seed,
    )


def smac(search: Search) -> None:
    from ConfigSpace import Configuration
    from smac import HyperparameterOptimizationFacade as Facade
    from smac.runhistory import TrialInfo, TrialValue

    with tempfile.TemporaryDirectory() as folder, joblib.parallel_config("sequential"):
        scenario = smac_scenario(search, folder)
        optimizer = Facade(
            scenario,
            lambda config, seed: None,  # we evaluate
            initial_design=Facade.get_initial_design(scenario, n_configs=0),
            config_selector=Facade.get_config_selector(scenario, retrain_after=1),
            logging_level=False,
        )
        for point, loss in zip(search.points, search.losses, strict=True):
            configuration = Configuration(scenario.configspace, vector=point)
            optimizer.tell(TrialInfo(configuration, seed=search.seed), TrialValue(loss), save=False)
        for _ in search.left:
            trial = optimizer.ask()
            loss = search.evaluate_point(trial.config.get_array())
            optimizer.tell(trial, TrialValue(loss), save=False)


BASELINES = {
    "ax": ax,
    "deep-kernel": deep_kernel,
    "skopt": skopt,
    "tpe": tpe,
    "smac": smac,
    "random": random,
}
