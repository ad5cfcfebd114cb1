"""Checks a project file against the JSON Schema, as an editor would."""

import yaml
from jsonschema import Draft7Validator

from rowcall.config.schema import project_schema
from rowcall.connectors.registry import settings_types

VALIDATOR = Draft7Validator(project_schema(settings_types()))


class EditorsYaml(yaml.SafeLoader):
    """As in YAML 1.2, a date or a `yes` is text."""


EditorsYaml.add_constructor("tag:yaml.org,2002:timestamp", EditorsYaml.construct_scalar)
EditorsYaml.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def complaints(text, validator=VALIDATOR):
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(yaml.load(text, EditorsYaml))]
