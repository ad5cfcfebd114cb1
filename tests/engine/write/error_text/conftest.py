import pytest

from support.cluster import running_cluster
from support.error_text import set_settings

SHORT_LEASE = {"ROWCALL_LEASE": "3s"}


@pytest.fixture(scope="module")
def own_cluster(postgres, tmp_path_factory):
    """The operator's settings hold for a whole store, so these tests cannot share one with others."""
    variables = SHORT_LEASE | {"CRM_TOKEN": "tok/9f+Q=<7Lw>&z31"}
    with running_cluster(
        postgres, tmp_path_factory.mktemp("cluster"), workers=2, processes=1, variables=variables
    ) as pair:
        yield pair


@pytest.fixture
def cluster(own_cluster):
    """With the operator's switch on, and every other setting at its default."""
    set_settings(own_cluster.store, capture_error_detail="true")
    yield own_cluster
    own_cluster.store.query("DELETE FROM sync_operator_choices")
