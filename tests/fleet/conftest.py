import pytest
from cluster import Fleet
from lab.servers import Nats


@pytest.fixture
def bare(tmp_path):
    """A fleet without a server. Its operator is on none of its hosts."""
    fleet = Fleet(tmp_path)
    with fleet.stack:
        yield fleet


@pytest.fixture
def fleet(bare):
    bare.use(Nats(bare.folder / "nats"))
    return bare
