"""Logging a run to MLflow."""

import json
import math
import re
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ax.core.experiment import Experiment

from ax_elicit.analysis.findings import Findings
from ax_elicit.analysis.report import write_report
from ax_elicit.api.outcome import usage
from ax_elicit.api.watch import Event, means_of
from ax_elicit.errors import ElicitWarning, require_extra
from ax_elicit.models.standings import Best
from ax_elicit.plugin.attachment import open_run
from ax_elicit.plugin.clients import experiment_of
from ax_elicit.plugin.reading import read_goal
from ax_elicit.state.records import digest

#: Two names fit in MLflow's keys of 250 characters, and one in a file name of 255 bytes.
NAME_CHARS = 48
#: MLflow's limit on a parameter or a tag is 5,000 or more, depending on the server's version.
VALUE_CHARS = 5000
_PLAIN_NAME = re.compile(r"\w([\w.\- ]*\w)?")
_SPEND = ("requests", "prompt_tokens", "completion_tokens", "cost")


class MLflowCallback:
    """Logs the metrics, the texts, the best arm, the spend and the report to MLflow.

    It logs to the active MLflow run, and leaves that open. Without one, it makes a run in the
    active experiment for each call of `optimize`, and closes it. If MLflow fails, it warns, lets
    the optimization go on, and tries once more at the end.

    Args:
        run_name: The name of a run that it makes.
        report: Whether to log the HTML report, which takes about 5 MB.

    Attributes:
        run_id: The MLflow run that it logged to last, or `None`.

    Raises:
        ElicitError: The `mlflow` extra is not installed.

    Example:
        >>> optimize(evaluate, task=task, llm=llm, texts=texts, callbacks=[MLflowCallback()])
    """

    def __init__(self, *, run_name: str | None = None, report: bool = True) -> None:
        require_extra("mlflow", "MLflowCallback", "mlflow")
        self.run_name = run_name
        self.report = report
        self.run_id: str | None = None
        self._log: _Log | None = None

    def __call__(self, event: Event) -> None:
        """Log one event of `optimize`."""
        log = self._log = self._log or _Log(experiment_of(event.client), self.run_name)
        ending = event.kind == "end"
        if ending:
            self._log = None
        try:
            if event.kind == "result":
                log.add_result(event)
            else:
                log.add_standing(event.calls, final=ending)
            if ending:
                log.finish(event.error, self.report)
            elif not log.paused:
                log.send()
        except Exception as error:  # stores and their plugins raise errors of every kind
            # Against a server that is down, MLflow retries each request for minutes.
            log.paused = True
            outlook = "The log is incomplete." if ending else "It is tried again at the end."
            message = re.sub(r"(?<=://)[^/@\s]+@", "[redacted]@", f"{error!r}")
            warnings.warn(
                f"Logging to MLflow failed: {message:.300}. {outlook}", ElicitWarning, stacklevel=2
            )
        self.run_id = log.run_id


class _Log:
    """What one call of `optimize` logs. Entries wait here until MLflow has taken them."""

    def __init__(self, experiment: Experiment, run_name: str | None) -> None:
        import mlflow

        active = mlflow.active_run()
        self.run_id: str | None = active.info.run_id if active else None
        self.paused = False
        self._owns_run = active is None
        self._run_name = run_name
        self._experiment = experiment
        self._setup = open_run(experiment).setup
        self._client: Any = None
        self._metrics: list[Any] = []
        self._tags: dict[str, str] = {}
        self._files: dict[str, str] = {}

    def add_result(self, event: Event) -> None:
        """Note a trial's metrics and texts."""
        index, parameters, metrics = event.trial_index, event.parameters, event.metrics
        assert index is not None and parameters is not None
        self._add_metrics({_safe(name): value for name, value in metrics.items()}, index)
        self._add_texts(f"texts/{index:04d}", parameters)

    def add_standing(self, calls: int, final: bool) -> None:
        """Note the spend and the best arm so far."""
        step = max(self._experiment.trials, default=0)
        spent = usage(self._experiment)
        totals = {f"spend/{name}": spent[name].sum(skipna=False) for name in _SPEND}
        self._add_metrics(totals | {"spend/calls": calls}, step)
        objectives = [next(iter(weights)) for weights in read_goal(self._experiment).objectives]
        for metric in objectives:
            findings = Findings(self._experiment, metric)
            if not findings.has_results:
                continue
            prefix = "best" if len(objectives) == 1 else f"best/{_safe(metric)}"
            best = findings.best
            self._add_metrics({f"{prefix}/{k}": v for k, v in _figures(best).items()}, step)
            if final:
                self._add_texts(prefix, best.parameters)
                self._tags |= {f"{prefix}/{_safe(k)}": str(v) for k, v in best.parameters.items()}
                self._tags[prefix.replace("best", "decision", 1)] = best.decision

    def send(self) -> None:
        """Pass on all that waits."""
        if self._client is None:
            self._open()
        if self._metrics:
            self._client.log_batch(self.run_id, metrics=self._metrics, synchronous=True)
            self._metrics = []
        for name in list(self._tags):
            self._client.set_tag(self.run_id, name, self._tags[name][:VALUE_CHARS])
            del self._tags[name]
        for path in list(self._files):
            self._client.log_text(self.run_id, self._files[path], path)
            del self._files[path]

    def finish(self, error: BaseException | None, report: bool) -> None:
        """Send the rest, and close the run if it was made here."""
        if error is not None:
            self._tags["error"] = type(error).__name__  # its message could hold a key
        self._files["trials.jsonl"] = "".join(self._lines())
        try:
            self.send()
            if report and any(row.status.is_completed for row in self._experiment.trials.values()):
                with TemporaryDirectory() as folder:
                    write_report(self._experiment, path := Path(folder, "report.html"))
                    self._client.log_artifact(self.run_id, str(path))
        finally:
            if self._owns_run and self._client is not None:
                stopped = "FAILED" if isinstance(error, Exception) else "KILLED"
                self._client.set_terminated(self.run_id, "FINISHED" if error is None else stopped)

    def _lines(self) -> Iterator[str]:
        """Every trial that has ended, also before a resume."""
        for index, trial in self._experiment.trials.items():
            if trial.status.is_terminal:
                finite = {k: v for k, v in means_of(trial).items() if math.isfinite(v)}
                row = {"trial": index, "parameters": trial.arms[0].parameters, "metrics": finite}
                yield json.dumps(row, ensure_ascii=False) + "\n"

    def _open(self) -> None:
        import mlflow
        from mlflow.entities import Param

        client = mlflow.MlflowClient()
        if self._owns_run:
            if self.run_id is None:
                # Only `start_run` knows the active experiment. The run does not stay the active
                # one, so that an evaluator can start runs of its own.
                with mlflow.start_run(run_name=self._run_name) as run:
                    self.run_id = run.info.run_id
            client.update_run(self.run_id, status="RUNNING")
        stored = self._setup.stored  # it holds no key and no address
        settings = {
            "task": stored.task,
            "objective": str(read_goal(self._experiment)),
            "method": stored.method,
            "llm": stored.model,
            "max_trials": stored.max_trials,
            "random_seed": stored.random_seed,
        }
        taken = client.get_run(self.run_id).data.params  # MLflow refuses to change a parameter
        params = [
            Param(name, str(value)[:VALUE_CHARS])
            for name, value in settings.items()
            if value is not None and name not in taken
        ]
        client.log_batch(self.run_id, params=params, synchronous=True)
        self._client = client

    def _add_metrics(self, values: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._metrics += [
            Metric(name, float(value), now, step)
            for name, value in values.items()
            if math.isfinite(value)
        ]

    def _add_texts(self, folder: str, parameters: Mapping[str, Any]) -> None:
        for name in self._setup.texts:
            self._files[f"{folder}/{_safe(name)}.txt"] = parameters[name]


def _figures(best: Best) -> dict[str, float]:
    figures = {
        "observed": best.observed,
        "modelled": best.modelled,
        "lift": best.lift,
        "lift_low": best.lift_interval[0],
        "lift_high": best.lift_interval[1],
        "probability_beats_baseline": best.probability_beats_baseline,
    }
    if held_out := best.held_out:
        figures |= {
            "held_out_examples": held_out.examples,
            "held_out_baseline": held_out.baseline,
            "held_out_winner": held_out.winner,
            "held_out_fixed": len(held_out.fixed),
            "held_out_broken": len(held_out.broken),
        }
    return figures


def _safe(name: str) -> str:
    """`name` as MLflow takes it in a key or a path. Different names stay different."""
    if len(name) <= NAME_CHARS and _PLAIN_NAME.fullmatch(name):
        return name
    words = re.sub(r"\W+", "_", name).strip("_")
    return f"{words[:NAME_CHARS]}_{digest(name)[:6]}"
