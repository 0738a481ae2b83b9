"""Small logs and fits that many tests share, since compiling a model costs more than fitting it."""

import gc
from contextlib import contextmanager
from functools import cache

import jax
import pytest

import pmclick as pc

# Tracing makes so many objects that collecting at the usual rate takes a twentieth of the time.
gc.set_threshold(200_000)

SIMULATIONS = {
    "position": lambda: pc.simulate.position(6000, queries=150, depth=4, spare=3, items=600),
    "dbn": lambda: pc.simulate.dbn(6000, queries=150, depth=4, spare=3, items=600),
    "ads": lambda: pc.simulate.ads(12000, queries=100, items=30),
    "frm": lambda: pc.simulate.frm(6000, queries=60, depth=4, items=300),
    "organic": lambda: pc.simulate.ads_with_organic(2500, queries=150, items=200, organic_depth=4),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give one worker all the tests of the shared fits, so that each is made once."""
    for item in items:
        if "fitted" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("fitted"))


@pytest.fixture(scope="session")
def quickly():
    """`with quickly():` is for logs so small that optimising the compiled code only costs time."""

    @contextmanager
    def unoptimised():
        jax.config.update("jax_disable_most_optimizations", True)
        try:
            yield
        finally:
            jax.config.update("jax_disable_most_optimizations", False)

    return unoptimised


@pytest.fixture
def quick_compilation(quickly):
    with quickly():
        yield


@pytest.fixture(scope="session")
def simulated():
    """`simulated("ads")` is a Simulation."""
    return cache(lambda name: SIMULATIONS[name]())


@pytest.fixture(scope="session")
def split(simulated):
    """`split("ads")` is its (train, test)."""
    return cache(lambda name: simulated(name).log.split(0.2))


@pytest.fixture(scope="session")
def fitted(split):
    """`fitted("cmma", "ads")` is that model's default fit to the training part."""

    @cache
    def fit(model, log, method="svi"):
        sampling = {"chains": 2, "warmup": 200, "draws": 500} if method == "mcmc" else {}
        return pc.MODELS[model]().fit(split(log)[0], method, **sampling)

    return fit
