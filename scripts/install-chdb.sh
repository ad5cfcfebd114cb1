#!/bin/sh
# Install ClickHouse's engine as a library (chdb, Apache 2.0), which tests/support/clickhouse.py serves over HTTP.
# It goes into build/chdb without pandas, which the tests do not need and whose presence would slow pyarrow.
set -eu
cd "$(dirname "$0")/.."

wanted="chdb-core==26.12.0"
target=build/chdb

[ "$(cat "$target/installed" 2>/dev/null)" != "$wanted" ] || exit 0
rm -rf "$target"
.venv/bin/uv pip install --quiet --no-deps --python .venv/bin/python --target "$target" "$wanted"
echo "$wanted" >"$target/installed"
