"""What sources of tables with a header row share (CSV, xlsx, Google Sheets): headers, and typing their cells."""
