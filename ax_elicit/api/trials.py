"""The loop of `optimize` without examples, in which each call evaluates a whole trial."""

from ax.api.client import Client
from ax.exceptions.core import SearchSpaceExhausted
from tqdm.auto import tqdm

from ax_elicit.api.confirm import Confirmation
from ax_elicit.api.dispatch import Dispatcher
from ax_elicit.api.failures import Failures
from ax_elicit.api.watch import Limits, Watch
from ax_elicit.plugin.clients import experiment_of


def run_trials(
    client: Client,
    dispatcher: Dispatcher,
    budget: Confirmation,
    limits: Limits,
    watch: Watch,
    batch_size: int,
    alone: bool,
) -> None:
    """Evaluate until the budget is spent or a limit is reached.

    Args:
        alone: After the first batch, plan each arm from all results so far.
    """
    experiment, workers = experiment_of(client), dispatcher.workers
    at_once = max(batch_size, min(workers.count, budget.max_trials // 2))
    failures = Failures(experiment, dispatcher, at_once)
    with tqdm(desc="trials", total=budget.max_trials, disable=None) as bar:
        while not limits.are_reached(client):
            watch.update()
            dispatcher.start()
            bar.update(budget.spent() - len(experiment.running_trial_indices) - bar.n)
            if dispatcher.running:
                dispatcher.collect()
                watch.update()
            if dispatcher.waiting or limits.are_reached(client):
                continue
            left = budget.max_trials - budget.spent()
            if failures.in_doubt(ending=left <= 0):
                if not dispatcher.running:
                    client.attach_trial(failures.check(affordable=left > 0))
                continue
            room = min(at_once - dispatcher.running, left)
            if room <= 0 and not dispatcher.running:
                return
            if room > 0 and (retries := failures.retries()):
                for parameters in retries[:room]:
                    client.attach_trial(parameters)
            elif (new := min(room, budget.new_arms_left())) > 0:
                if alone:
                    new = min(new, max(batch_size - len(experiment.trials), 1))
                if not generate(client, new):  # ask for fewer, and end with the last that is left
                    budget.end_after(new - 1)
            elif room > 0:
                for parameters in budget.leaders(room if workers.parallel else 1):
                    client.attach_trial(parameters)
    dispatcher.cancel()
    while dispatcher.running:
        dispatcher.collect()
        watch.update()


def generate(client: Client, count: int) -> bool:
    """Start `count` trials, unless the search space has fewer arms left."""
    try:
        client.get_next_trials(count)
    except SearchSpaceExhausted:
        return False
    experiment = experiment_of(client)
    config = experiment.optimization_config
    if experiment.status_quo is None and config and any(c.relative for c in config.all_constraints):
        experiment.status_quo = experiment.trials[0].arms[0]
    return True
