import stat

import yaml

from rowcall.service.local import attach
from support.local import local_project
from support.oauth import Provider
from support.postgres import Database


def test_the_local_stack_makes_a_key_and_keeps_it(tmp_path):
    with local_project(tmp_path) as local, Provider() as provider:
        file = local.directory / "rowcall.yaml"
        content = yaml.safe_load(file.read_text())
        auth = provider.auth(refresh_token=provider.consent())
        content["syncs"]["orders"]["source"]["auth"] = auth
        file.write_text(yaml.safe_dump(content))
        local.api.clear_hooks()
        local.api.on_request(provider.guard)
        for _ in range(2):
            provider.valid.clear()
            command = local.command("run", "orders")
            assert command.returncode == 0, command.out + command.err
        assert provider.presented == provider.refresh_tokens[:2]
        assert stat.S_IMODE((local.home / "stack" / "secret.key").stat().st_mode) == 0o600


def test_a_command_seals_written_secrets_under_the_stacks_key_whatever_the_variable_says(tmp_path):
    with local_project(tmp_path) as local:
        file = local.directory / "rowcall.yaml"
        file.write_text(file.read_text().replace("${SHOP_TOKEN}", "first-secret"))
        with attach(local.home, worker=False) as stack:
            assert local.command("apply", ROWCALL_SECRET_KEY="another").returncode == 0
            assert "first-secret" not in Database(stack.database_url).dump()
            assert local.command("run", "orders", ROWCALL_SECRET_KEY="another").returncode == 0
        assert local.has_every_row()
