# The sync that definitions.py runs. See docs/guides/dagster.md.
syncs:
  dagster_orders:
    source: {type: http, url: "https://shop.example/orders", records: data, paginate: none}
    destination: {type: postgres, url: "${WAREHOUSE_URL}", table: orders}
    mode: upsert
    key: [id]
    types: {updated_at: timestamptz}
