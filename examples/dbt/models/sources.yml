sources:
  - name: loaded
    schema: public
    tables:
      - name: shop_orders
