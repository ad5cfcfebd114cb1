{{ config(materialized="table") }}

select customer, sum(total) as revenue
from {{ source("loaded", "shop_orders") }}
group by customer
