"""A DSPy optimizer that stands in for `dspy.GEPA`."""

from ax_elicit.errors import require_extra

require_extra("dspy", "The DSPy optimizer", "dspy")

from ax_elicit.integrations.dspy.optimizer import Details, Elicit  # noqa: E402

__all__ = ["Details", "Elicit"]
