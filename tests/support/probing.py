"""Reading an API by the block that `rowcall probe` prints."""

import yaml


def read_as_probed(project, url):
    """Probe the address, and run the printed block unedited. Returns the block and the receipt."""
    command = project.command("probe", url)
    assert command.returncode == 0, command.err
    printed = yaml.safe_load(command.out)
    project.rename()
    project.define(printed["source"], mode="upsert", key=printed["key"])
    return printed["source"], project.run()
