import hypothesis
import pytest
import torch

pytest.register_assert_rewrite("oracle")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

torch.set_num_threads(1)  # the problems are tiny; tests of threads ask for more


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield
