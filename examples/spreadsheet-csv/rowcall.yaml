# A spreadsheet's export, into a table that exists. See docs/guides/spreadsheet-csv.md.
syncs:
  invoices:
    source:
      type: file
      path: rechnungen.csv
      decimal: ","
      date_format: "%d.%m.%Y"
    destination: {type: postgres, url: "${ROWCALL_LOCAL_URL}", table: invoices}
    mode: upsert
    key: [number]
    columns:
      number: '"Rechnungs-Nr."'
      customer: Kunde
      postcode: PLZ
      issued_on: Datum
      amount: '"Betrag (€)"'
