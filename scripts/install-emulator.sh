#!/bin/sh
# `install-emulator.sh snowflake|bigquery` installs that service's emulator in build/, in an environment of its own.
set -eu
cd "$(dirname "$0")/.."

wanted="scripts/emulators/$1.txt"
target="build/$1"

cmp -s "$wanted" "$target/installed" && exit 0
.venv/bin/uv venv --quiet --clear --python .venv/bin/python "$target"
.venv/bin/uv pip install --quiet --no-deps --python "$target/bin/python" --requirements "$wanted"
cp "$wanted" "$target/installed"
