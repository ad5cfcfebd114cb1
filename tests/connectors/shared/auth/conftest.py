import pytest

from support.oauth import Provider


@pytest.fixture
def provider(api):
    """Its tokens open `api`. No test may leave it having seen a single-use token twice."""
    with Provider() as provider:
        api.on_request(provider.guard)
        yield provider
    assert not provider.rotates or len(set(provider.presented)) == len(provider.presented)


@pytest.fixture
def read(project, api):
    """Call it with an `auth` block, to read `api` into a new table under a new sync name."""

    def read(auth, *, on=project, paginator="offset", **source):
        on.rename()
        on.define(api.source(paginator, size=10) | {"auth": auth} | source)
        return on.run_to_any_end()

    return read
