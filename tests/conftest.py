import torch
from hypothesis import HealthCheck, settings

# Seeded and quick: the same examples on every run.
settings.register_profile(
    "exprgrad",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("exprgrad")

torch.set_num_threads(1)  # the tests run in parallel processes
