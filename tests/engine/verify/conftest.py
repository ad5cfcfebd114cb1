import pytest

from support.verifying import Copy


@pytest.fixture(scope="session")
def origin(postgres):
    """A source whose collation and time zone are not the warehouse's."""
    name = "verify_origin"
    postgres.database("postgres").query(
        f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8' LOCALE_PROVIDER icu ICU_LOCALE 'sv-SE'"
    )
    database = postgres.database(name)
    database.query(f"ALTER DATABASE {name} SET TimeZone = 'Asia/Kathmandu'")
    database.query("CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad'); CREATE DOMAIN year AS integer")
    return database


@pytest.fixture
def copy(project, origin):
    return Copy(project, origin)


@pytest.fixture(params=["sums", "streamed"])
def either_path(request, copy):
    """A copy whose source is its table, which Postgres can sum, or a query of it, which is read and hashed."""
    copy.by_query = request.param == "streamed"
    return copy
