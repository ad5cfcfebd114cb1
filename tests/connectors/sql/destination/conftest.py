import pytest

from support.mariadb import running_mariadb
from support.sql_destination import Database


@pytest.fixture(scope="package")
def mariadb_server():
    with running_mariadb("--default-time-zone=+05:30", "--sql-mode=", "--default-storage-engine=InnoDB") as server:
        yield server


@pytest.fixture
def mariadb(mariadb_server, tmp_path):
    mariadb_server.query("DROP DATABASE shop", "CREATE DATABASE shop CHARACTER SET latin1", database=None)
    return Database("mariadb", tmp_path, mariadb_server)


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("mariadb", marks=pytest.mark.services)])
def db(request, tmp_path):
    return request.getfixturevalue("mariadb") if request.param == "mariadb" else Database(request.param, tmp_path)


@pytest.fixture(params=["duckdb", "sqlite"])
def file_db(request, tmp_path):
    return Database(request.param, tmp_path)
