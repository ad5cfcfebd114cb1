from support.database_sources import column_types, crm, shop  # noqa: F401
