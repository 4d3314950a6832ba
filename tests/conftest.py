from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from skillyard.startup import lasting_imports

pytest_plugins = [f"tests.rigs.{path.stem}" for path in sorted(Path(__file__).parent.glob("rigs/[a-z]*.py"))]
pytest.register_assert_rewrite(*pytest_plugins, "tests.storage.blobstore_contract")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests and those on real services")


def pytest_configure(config):
    # xdist leaves the files with the fewest tests for last. Those are the longest, and one worker would end alone.
    if config.getoption("--all"):
        config.option.loadscopereorder = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_imports():
        return (yield)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        heavy = [item for item in items if item.get_closest_marker("services") or item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=heavy)
        items[:] = [item for item in items if item not in heavy]


@pytest.fixture(scope="session")
def anyio_backend():
    """Mark a test `@pytest.mark.anyio` to write it with `async def`."""
    return "asyncio"
