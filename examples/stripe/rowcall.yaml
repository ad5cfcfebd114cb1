# Twenty of Stripe's lists, and the lines of two. See docs/guides/stripe.md.
sources:
  stripe:
    type: http
    url: https://api.stripe.com
    auth: {type: bearer, token: "${STRIPE_KEY}"}
    params: {limit: 100}
    records: data
    paginate: {type: cursor, param: starting_after, next: "data[-1].id", has_more: has_more}
    rate_limit: 20/s

defaults:
  source: stripe
  destination: {type: postgres, url: "${ROWCALL_LOCAL_URL}"}
  mode: upsert
  key: [id]
  types: {created: epoch}

syncs:
  balance_transactions:
    source: {path: /v1/balance_transactions}
    destination: {table: stripe.balance_transactions}
  charges:
    source: {path: /v1/charges}
    destination: {table: stripe.charges}
  checkout_sessions:
    source: {path: /v1/checkout/sessions}
    destination: {table: stripe.checkout_sessions}
  coupons:
    source: {path: /v1/coupons}
    destination: {table: stripe.coupons}
  credit_notes:
    source: {path: /v1/credit_notes}
    destination: {table: stripe.credit_notes}
  credit_note_lines:
    source: {path: "/v1/credit_notes/{owner.id}/lines", for_each: {sync: credit_notes, as: owner}}
    destination: {table: stripe.credit_note_lines}
    add: {credit_note_id: owner.id}
  customers:
    source: {path: /v1/customers}
    destination: {table: stripe.customers}
  disputes:
    source: {path: /v1/disputes}
    destination: {table: stripe.disputes}
  invoices:
    source: {path: /v1/invoices}
    destination: {table: stripe.invoices}
  # An invoice holds only its first ten lines. A draft can be deleted during the run.
  invoice_lines:
    source: {path: "/v1/invoices/{owner.id}/lines", for_each: {sync: invoices, as: owner, gone_status: [404]}}
    destination: {table: stripe.invoice_lines}
    add: {invoice_id: owner.id}
  payment_intents:
    source: {path: /v1/payment_intents}
    destination: {table: stripe.payment_intents}
  payouts:
    source: {path: /v1/payouts}
    destination: {table: stripe.payouts}
  products:
    source: {path: /v1/products}
    destination: {table: stripe.products}
  promotion_codes:
    source: {path: /v1/promotion_codes}
    destination: {table: stripe.promotion_codes}
  refunds:
    source: {path: /v1/refunds}
    destination: {table: stripe.refunds}
  setup_intents:
    source: {path: /v1/setup_intents}
    destination: {table: stripe.setup_intents}
  subscription_schedules:
    source: {path: /v1/subscription_schedules}
    destination: {table: stripe.subscription_schedules}
  subscriptions:
    source: {path: /v1/subscriptions, params: {status: all}}
    destination: {table: stripe.subscriptions}
  tax_rates:
    source: {path: /v1/tax_rates}
    destination: {table: stripe.tax_rates}
  topups:
    source: {path: /v1/topups}
    destination: {table: stripe.topups}
  transfers:
    source: {path: /v1/transfers}
    destination: {table: stripe.transfers}
  events:
    source: {path: /v1/events}
    destination: {table: stripe.events}
    # Only here is `created` enough to go by: the other objects change after they are made.
    incremental: {field: created, param: "created[gte]", format: epoch}
