#!/bin/sh
# Install the two OData servers that tests/connectors/odata reads from, into build/odata-servers.
#   Pyslet (BSD) speaks version 2, and simple-odata-server (MIT) over NeDB (MIT) version 4.
set -eu
cd "$(dirname "$0")/.."

PYTHON_PACKAGES="pyslet==0.7.20170805"
NODE_PACKAGES="simple-odata-server@1.2.2 simple-odata-server-nedb@1.0.0 @seald-io/nedb@4.1.2"
target=build/odata-servers
wanted="$PYTHON_PACKAGES $NODE_PACKAGES"

[ "$(cat "$target/installed" 2>/dev/null)" != "$wanted" ] || exit 0
rm -rf "$target"
mkdir -p "$target"
.venv/bin/uv pip install --quiet --compile-bytecode --python .venv/bin/python --target "$target/python" $PYTHON_PACKAGES
npm install --prefix "$target" --ignore-scripts --no-audit --no-fund --no-package-lock --loglevel error $NODE_PACKAGES
echo "$wanted" >"$target/installed"
