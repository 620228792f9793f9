"""LLAMBO (Liu et al., ICLR 2024): an LLM as warm start, sampler and surrogate."""

from ax_elicit.llambo.dataset import describe_data

__all__ = ["describe_data"]
