"""The errors and the warning that callers can catch or filter."""

from importlib.util import find_spec


class ElicitError(Exception):
    """Base of every error that ax-elicit raises.

    Example:
        >>> try:
        ...     best(client, metric="no such metric")
        ... except ElicitError as error:
        ...     print(error)
    """


class LLMError(ElicitError):
    """The LLM could not be reached, refused the request, or gave no usable reply.

    Example:
        >>> try:
        ...     client.get_next_trials(1)
        ... except LLMError:
        ...     save(client, "run.json")  # what has been paid for is kept
    """


class SpendLimitError(LLMError):
    """The next request would pass `max_requests` or `max_cost`.

    Example:
        >>> try:
        ...     client.get_next_trials(1)
        ... except SpendLimitError:
        ...     winner = best(client)
    """


class NoValidTextError(ElicitError):
    """No draft was both new and within the rules.

    Example:
        >>> try:
        ...     client.get_next_trials(1)
        ... except NoValidTextError as error:
        ...     print(error)  # names the rules that the drafts broke
    """


class StorageError(ElicitError):
    """A stored run cannot be read or written.

    Example:
        >>> try:
        ...     load("missing.json")
        ... except StorageError as error:
        ...     print(error)
    """


class ElicitWarning(UserWarning):
    """The run goes on, but with less than was asked for.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=ElicitWarning):
        ...     winner = best(client)
    """


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise unless the `modules` of an optional extra are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ElicitError(
            f"{purpose} needs the {extra!r} extra ({', '.join(missing)} not installed). "
            f'In a clone of ax-elicit, run: pip install ".[{extra}]"'
        )


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Raise unless `value` is a whole number of at least `minimum`."""
    if not isinstance(value, int) or isinstance(value, bool) or value < minimum:
        raise ElicitError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
