# Load orders, build a model of them with dbt, and export the model. See docs/guides/dbt.md.
syncs:
  shop_orders:
    source: {type: file, path: orders.csv}
    destination: {type: postgres, url: "${WAREHOUSE_URL}", table: shop_orders}
    mode: upsert
    key: [id]
    types: {id: bigint, total: "numeric(12,2)"}
    capture_errors: true
    then:
      - command: [dbt, build]
        env:
          DB_HOST: localhost
          DB_USER: analytics
          DB_NAME: warehouse
          DBT_ENV_SECRET_PASSWORD: "${WAREHOUSE_PASSWORD}"
  revenue_report:
    after: [shop_orders]
    source: {type: postgres, url: "${WAREHOUSE_URL}", query: select * from revenue order by customer}
    destination: {type: file, path: revenue.csv}
    mode: replace
