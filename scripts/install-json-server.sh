#!/bin/sh
# Install json-server (MIT), which the tests of `rowcall probe` read from, into build/json-server.
set -eu
cd "$(dirname "$0")/.."

wanted="json-server@0.17.4"
target=build/json-server

[ "$(cat "$target/installed" 2>/dev/null)" != "$wanted" ] || exit 0
rm -rf "$target"
mkdir -p "$target"
npm install --prefix "$target" --ignore-scripts --no-audit --no-fund --no-package-lock --loglevel error "$wanted"
echo "$wanted" >"$target/installed"
