import pytest

from .compare import check_seed


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_every_path_gives_the_values_of_nodes_run_alone(first):
    for seed in range(first, first + 50):
        check_seed(seed)


def test_the_memory_plan_holds_under_strain():
    for seed in range(100):
        check_seed(seed, strained=True)
