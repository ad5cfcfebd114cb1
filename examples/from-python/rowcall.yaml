# The sync that load_orders.py runs. See docs/guides/from-python.md.
syncs:
  daily_orders:
    source: {type: file, path: "orders/{day}.jsonl"}
    destination: {type: postgres, url: "${ROWCALL_LOCAL_URL}", table: daily_orders}
    mode: append
    key: [id]
    types: {placed_at: timestamptz, total: "numeric(12,2)"}
    parameters: {day: 2026-06-01}
