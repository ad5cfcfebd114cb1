import pytest

from system.upgrade.releases import RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)
def test_an_archive_holds_its_commit(release):
    if not release.is_in_history():
        pytest.skip("This copy has no git history to compare the archive with.")
    assert release.archived_files() == release.committed_files()
