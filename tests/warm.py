"""Loaded once by the fork server, so that each process to be killed starts at once."""

import torch

from tests.test_optimize import optimize

torch.set_num_threads(1)
optimize(max_trials=6)
