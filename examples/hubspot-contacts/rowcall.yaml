# A warehouse query, mirrored to HubSpot's contacts. See docs/guides/hubspot-contacts.md.
syncs:
  active_customers:
    source:
      type: postgres
      url: "${WAREHOUSE_URL}"
      # Each column is named for a HubSpot property. An address that repeats gives its newest customer.
      query: |
        select distinct on (1) lower(trim(email)) as email, first_name as firstname, city
        from customers
        where is_active and trim(email) <> ''
        order by 1, id desc
    destination:
      type: hubspot
      auth: {type: bearer, token: "${HUBSPOT_TOKEN}"}
      object: contacts
    mode: mirror
    key: [email]
    changes_only: true
