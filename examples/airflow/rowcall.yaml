# The sync that dags/orders.py runs. See docs/guides/airflow.md.
syncs:
  airflow_orders:
    source: {type: http, url: "https://shop.example/orders", records: data, paginate: none}
    destination: {type: postgres, url: "${WAREHOUSE_URL}", table: orders}
    mode: upsert
    key: [id]
    types: {updated_at: timestamptz}
