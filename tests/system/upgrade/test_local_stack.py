from rowcall.connectors.testing import Reply
from support.local import ROWS, local_project
from support.shop import counts


def test_the_local_stack_migrates_its_own_store_and_resumes_a_run(release, tmp_path):
    with local_project(tmp_path) as local:
        local.api.on_request(lambda request: Reply(status=403) if local.api.start_of(request) >= 50 else None)
        failed = local.command("run", "orders", "--json", **release.variables).receipt
        assert failed["status"] == "failed" and failed["counts"]["read"] > 0
        local.api.clear_hooks()

        resumed = local.command("resume", failed["job_run_id"], "--json").receipt
        assert (resumed["status"], counts(resumed)) == ("completed", {"read": len(ROWS), "delivered": len(ROWS)})
        assert local.has_every_row()
