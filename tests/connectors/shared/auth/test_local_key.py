import stat

import yaml

from support.local import local_project
from support.oauth import Provider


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
