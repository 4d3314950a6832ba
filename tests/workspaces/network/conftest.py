import pytest

from tests.rigs.service import servers


@pytest.fixture(scope="session")
def online_server(tmp_path_factory, all_sites, model_server):
    with servers(tmp_path_factory) as start:
        yield start(**all_sites.settings, **model_server.settings, log_level="debug")


@pytest.fixture
def online(online_server, sites):
    """A new project on a server that can reach the test sites, and nothing else."""
    return online_server.project()
