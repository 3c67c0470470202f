import pytest
import torch


@pytest.fixture(autouse=True)
def return_cached_memory():
    """The float64 references are large, and parallel workers share the card."""
    yield
    torch.cuda.empty_cache()
