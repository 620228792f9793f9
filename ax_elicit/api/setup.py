"""Turning an Ax experiment into one that optimizes free text."""

from collections.abc import Iterable

from ax.core.experiment import Experiment
from ax.core.llm_provider import LLMProvider
from ax.generation_strategy.generation_strategy import GenerationStrategy

from ax_elicit.api.install import install
from ax_elicit.api.past import Source
from ax_elicit.errors import ElicitError
from ax_elicit.llm import LLM
from ax_elicit.methods import Method
from ax_elicit.methods.elicit.directed import Directed
from ax_elicit.plugin import clients
from ax_elicit.plugin.attachment import working
from ax_elicit.plugin.clients import AnyClient
from ax_elicit.plugin.text_adapter import context_of
from ax_elicit.writing.text import Text


def configure(
    client: AnyClient,
    *,
    task: str,
    llm: LLM | str | LLMProvider,
    texts: Iterable[Text] = (),
    method: str | Method = "elicit",
    batch_size: int = 5,
    random_seed: int | None = None,
    max_trials: int | None = None,
    past: Iterable[Source] = (),
) -> None:
    """Have a `Client` or an `AxClient` optimize free text. From then on it is plain Ax.

    Called again, it changes the settings and keeps the history and the spend. Spend limits hold
    until others are set. It sends nothing to the LLM, and changes nothing if it raises.

    Args:
        client: Its experiment needs an objective.
        task: What the texts are for, in words. The LLM knows nothing else about them.
        llm: A litellm model name, `"local"`, an `LLM` or an Ax `LLMProvider`.
        texts: Each becomes a parameter, or takes over the string parameter of its name along with
            its trials. Texts configured earlier and not named here stay as they are.
        method: `"elicit"`, `"paper"`, `"chat"`, `"ape"`, `"opro"`, `"promptbreeder"`,
            `"textgrad"`, `"llambo"` for an experiment without text, or that method's settings
            from `ax_elicit.methods`.
        batch_size: How many arms are planned together, and the size of the first batch.
        random_seed: Fixes every choice but the LLM's own.
        max_trials: How many trials you plan in all, if you know. The LLM then explores while many
            are left, and combines what worked toward the end. It stops nothing.
        past: Clients, saved runs or spreadsheets of related experiments. What their texts show
            is a prior that new results can overrule. Left out, the earlier `past` stays.

    Raises:
        ElicitError: A setting is not valid, or a seed breaks its own rules.

    Example:
        >>> prompt = Text("prompt", seeds=["Route this ticket: {ticket}"])
        >>> configure(client, task="Route a ticket.", llm="openai/gpt-5.4-mini", texts=[prompt])
        >>> client.get_next_trials(5)
    """
    kind = clients.kind_of(client)
    install(
        clients.experiment_of(client),
        task=task,
        llm=LLM.of(llm),
        texts=texts,
        method=method,
        batch_size=batch_size,
        random_seed=random_seed,
        max_trials=max_trials,
        past=past,
        client=kind,
    )
    clients.attach_strategy(client)


def strategy(
    experiment: Experiment,
    *,
    task: str,
    llm: LLM | str | LLMProvider,
    texts: Iterable[Text] = (),
    method: str | Method = "elicit",
    batch_size: int = 5,
    random_seed: int | None = None,
    max_trials: int | None = None,
    past: Iterable[Source] = (),
) -> GenerationStrategy:
    """Set up a bare `Experiment` as `configure` does. The other arguments are the same.

    Args:
        experiment: It needs an objective.

    Returns:
        A `GenerationStrategy` for the experiment.

    Raises:
        ElicitError: A setting is not valid, or a seed breaks its own rules.

    Example:
        >>> settings = {"task": "Route a ticket.", "llm": "openai/gpt-5.4-mini"}
        >>> runs = strategy(experiment, texts=[Text("prompt")], **settings).gen(experiment)
    """
    if not isinstance(experiment, Experiment):
        raise ElicitError(
            f"Expected an Ax Experiment, not {type(experiment).__name__}. For a client, use "
            "ax_elicit.configure."
        )
    install(
        experiment,
        task=task,
        llm=LLM.of(llm),
        texts=texts,
        method=method,
        batch_size=batch_size,
        random_seed=random_seed,
        max_trials=max_trials,
        past=past,
    )
    return clients.new_strategy(experiment)


def reject(client: AnyClient, trial_index: int, reason: str | None = None) -> None:
    """Abandon a trial that you will not evaluate. The writer is told of it, and why.

    Args:
        client: A `Client` or an `AxClient`.
        trial_index: A trial that has not ended.
        reason: What is wrong with its text, in words.

    Raises:
        ElicitError: There is no such open trial.

    Example:
        >>> reject(client, 5, "Too chatty")
    """
    clients.abandon(client, trial_index, reason)


def elicit_features(experiment: Experiment) -> None:
    """Have the LLM name and rate features for the results so far, without writing any text."""
    context = context_of(experiment)
    if context.history.results.can_model:
        with working(experiment, context.run):
            for name in context.history.texts:
                context.keep_space(name, Directed().elicit(context.history, context, name))
