import pytest


@pytest.fixture(scope="session")
def planted():
    """An experiment on a model in whose residual stream each language has a planted axis."""
    # Not at the top: pytest may load this file before the loopback Hub is set up.
    from support.experiments import planted_experiment

    return planted_experiment()
