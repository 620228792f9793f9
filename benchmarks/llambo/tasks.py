"""The study's tasks: Bayesmark on scikit-learn, synthetic functions, and HPOBench tables."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from ax.core.parameter import ChoiceParameter, ParameterType, RangeParameter
from botorch import test_functions
from scipy import special
from sklearn import (
    config_context,
    datasets,
    ensemble,
    linear_model,
    multiclass,
    neural_network,
    svm,
    tree,
)
from sklearn.model_selection import cross_val_score, train_test_split

from ax_elicit import describe_data

#: Twice the mean predictor's. A diverged model scores this, or it would set the whole range.
WORST_MSE = 2.0
_UNCHECKED = {"assume_finite": True, "skip_parameter_validation": True}  # for speed


@dataclass(frozen=True)
class Task:
    """`measure` gives a configuration's `metric`, and `sign` times that is a loss."""

    description: str
    parameters: list[RangeParameter | ChoiceParameter]
    measure: Callable[[dict], float]
    metric: str
    sign: int
    data: dict[str, str] = field(default_factory=dict)

    def loss(self, configuration: dict) -> float:
        return self.sign * self.measure(configuration)

    def configuration(self, point) -> dict:
        """The configuration at a point of the unit cube, which is even on each one's scale."""
        return {p.name: _value(p, float(u)) for p, u in zip(self.parameters, point, strict=True)}

    def points(self, configurations: list[dict]) -> np.ndarray:
        return np.array([[_unit(p, c[p.name]) for p in self.parameters] for c in configurations])

    def random(self, count: int, seed: int) -> list[dict]:
        points = np.random.default_rng(seed).random((count, len(self.parameters)))
        return [self.configuration(point) for point in points]


def _scale(p: RangeParameter) -> tuple[Callable, Callable, np.ndarray]:
    warp, unwarp = (np.log, np.exp) if p.log_scale else (np.asarray, np.asarray)
    if p.logit_scale:
        warp, unwarp = special.logit, special.expit
    return warp, unwarp, warp(np.array([p.lower, p.upper], dtype=float))


def _value(p, u: float):
    if isinstance(p, ChoiceParameter):
        return p.values[min(int(u * len(p.values)), len(p.values) - 1)]
    _, unwarp, ends = _scale(p)
    value = float(np.clip(unwarp(np.interp(u, [0, 1], ends)), p.lower, p.upper))
    return round(value) if p.parameter_type == ParameterType.INT else value


def _unit(p, value) -> float:
    if isinstance(p, ChoiceParameter):
        return (p.values.index(value) + 0.5) / len(p.values)
    warp, _, ends = _scale(p)
    return float(np.interp(warp(value), ends, [0, 1]))


def _range(name: str, lower: float, upper: float, scale: str = "") -> RangeParameter:
    kind = ParameterType.INT if isinstance(lower, int) else ParameterType.FLOAT
    return RangeParameter(name, kind, lower, upper, scale == "log", scale == "logit")


def _logistic(**settings):
    return multiclass.OneVsRestClassifier(
        linear_model.LogisticRegression(solver="liblinear", **settings)
    )


_TREE = [
    ("max_depth", 1, 15),
    ("max_features", 0.01, 0.99, "logit"),
    ("min_samples_split", 0.01, 0.99, "logit"),
    ("min_samples_leaf", 0.01, 0.49, "logit"),
    ("min_weight_fraction_leaf", 0.01, 0.49, "logit"),
    ("min_impurity_decrease", 0.0, 0.5),
]
_SGD = {"solver": "sgd", "learning_rate": "invscaling", "early_stopping": True, "max_iter": 40}
#: Classifier, regressor and space.
MODELS = {
    "RandomForest": (
        partial(ensemble.RandomForestClassifier, n_estimators=10),
        partial(ensemble.RandomForestRegressor, n_estimators=10),
        _TREE,
    ),
    "DecisionTree": (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, _TREE),
    "SVM": (
        svm.SVC,
        lambda random_state, **settings: svm.SVR(**settings),
        [("C", 1.0, 1e3, "log"), ("gamma", 1e-4, 1e-3, "log"), ("tol", 1e-5, 0.1, "log")],
    ),
    "AdaBoost": (
        ensemble.AdaBoostClassifier,
        ensemble.AdaBoostRegressor,
        [("n_estimators", 10, 100), ("learning_rate", 1e-4, 10.0, "log")],
    ),
    "MLP_SGD": (
        partial(neural_network.MLPClassifier, **_SGD),
        partial(neural_network.MLPRegressor, activation="tanh", **_SGD),
        [
            ("hidden_layer_sizes", 50, 200),
            ("batch_size", 10, 250),
            ("alpha", 1e-5, 10.0, "log"),
            ("learning_rate_init", 1e-5, 0.1, "log"),
            ("power_t", 0.1, 0.9, "logit"),
            ("momentum", 0.001, 0.999, "logit"),
        ],
    ),
    # The reproduction has this in place of the decision tree. It only classifies.
    "LogisticRegression": (
        _logistic,
        None,
        [("C", 0.01, 100.0, "log"), ("intercept_scaling", 0.01, 100.0, "log")],
    ),
}
DATASETS = {
    "breast": datasets.load_breast_cancer,
    "diabetes": datasets.load_diabetes,
    "digits": datasets.load_digits,
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
}
FUNCTIONS = {
    "branin": test_functions.Branin,
    "hartmann": partial(test_functions.Hartmann, dim=6),
    "rosenbrock": partial(test_functions.Rosenbrock, dim=4),
    "griewank": partial(test_functions.Griewank, dim=4, bounds=[(-20.0, 40.0)] * 4),
}
GROUPS = {
    "bayesmark": [f"{d}/{m}" for d in DATASETS for m in MODELS if m != "LogisticRegression"],
    # Each data set and each model twice.
    "ten": [
        *("breast/SVM", "diabetes/MLP_SGD", "digits/RandomForest", "iris/DecisionTree"),
        *("wine/AdaBoost", "breast/RandomForest", "diabetes/AdaBoost", "digits/DecisionTree"),
        *("iris/SVM", "wine/MLP_SGD"),
    ],
    "logistic": [f"{d}/LogisticRegression" for d in DATASETS if d != "diabetes"],
    "synthetic": list(FUNCTIONS),
}
#: The columns of an HPOBench table that are fidelities.
FIDELITIES = ["iter", "n_estimators", "subsample"]


def bayesmark(dataset: str, model: str) -> Task:
    classifies = dataset != "diabetes"
    classifier, regressor, space = MODELS[model]
    X, _, y, _ = train_test_split(
        *DATASETS[dataset](return_X_y=True), test_size=0.2, random_state=0
    )
    y = y if classifies else (y - y.mean()) / y.std()

    def measure(configuration: dict) -> float:
        estimator = (classifier if classifies else regressor)(random_state=0, **configuration)
        scoring = "accuracy" if classifies else "neg_mean_squared_error"
        with warnings.catch_warnings(action="ignore"), config_context(**_UNCHECKED):
            try:
                score = cross_val_score(estimator, X, y, scoring=scoring, cv=5).mean()
            except ValueError:  # all five fits diverged
                score = np.nan
        return float(np.fmax(score, 0) if classifies else np.fmin(-score, WORST_MSE))

    metric, sign = ("accuracy", -1) if classifies else ("mse", 1)
    description = f"Tune scikit-learn's {model} for its 5-fold cross-validated {metric}."
    data = describe_data(X, y, classification=classifies)
    return Task(description, [_range(*p) for p in space], measure, metric, sign, data)


def synthetic(name: str) -> Task:
    """The LLM is not told which function it is, or it could recall the minimum."""
    function = FUNCTIONS[name]()
    space = [_range(f"x{i}", *ends) for i, ends in enumerate(function.bounds.T.tolist(), 1)]

    def measure(configuration: dict) -> float:
        return function(torch.tensor([[configuration[p.name] for p in space]]).double()).item()

    return Task("Minimize an unknown smooth function.", space, measure, "value", 1)


def hpobench(path: Path) -> Task:
    """A `<model>_<task>_data.parquet.gzip` at its highest fidelity, averaged over its seeds."""
    table = pd.read_parquet(path)
    if missing := {"seed", "result"} - set(table):
        raise SystemExit(f"{path} is no HPOBench table: it lacks the columns {sorted(missing)}.")
    fidelities = table.columns.intersection(FIDELITIES)
    table = table[(table[fidelities] == table[fidelities].max()).all(axis=1)]
    names = list(table.columns.drop([*fidelities, "seed", "result"]))
    table = table.assign(result=[r["info"]["val_scores"]["acc"] for r in table["result"]])
    accuracy = table.astype(dict.fromkeys(names, float)).groupby(names)["result"].mean()
    grids = [accuracy.index.unique(name).sort_values().tolist() for name in names]
    if len(accuracy) < np.prod([len(grid) for grid in grids]):
        raise SystemExit(f"{path} lacks some combinations of {names} at its highest fidelity.")
    return Task(
        f"Tune a classifier ({path.name.partition('_')[0]}) for its validation accuracy.",
        [
            ChoiceParameter(name, ParameterType.FLOAT, grid, is_ordered=True, sort_values=True)
            for name, grid in zip(names, grids, strict=True)
        ],
        lambda configuration: float(accuracy[tuple(configuration[name] for name in names)]),
        "accuracy",
        -1,
    )


@cache
def task_of(name: str) -> Task:
    """`<data set>/<model>`, the name of a function, or the path of an HPOBench table."""
    if name in FUNCTIONS:
        return synthetic(name)
    if name in GROUPS["bayesmark"] + GROUPS["logistic"]:
        return bayesmark(*name.split("/"))
    if Path(name).is_file():
        return hpobench(Path(name))
    raise SystemExit(f"{name!r} is no file, and none of these groups or their tasks: {GROUPS}")
