# The sync that sync.sh runs. See docs/guides/ci.md.
syncs:
  ci_orders:
    source: {type: http, url: "https://shop.example/orders", records: data, paginate: none}
    destination: {type: postgres, url: "${WAREHOUSE_URL}", table: orders}
    mode: append
    key: [id]
    incremental: {field: updated_at}
    types: {updated_at: timestamptz, total: numeric}
