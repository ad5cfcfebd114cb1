"""dlt where rows can stay Arrow tables: read by ConnectorX or pyarrow, and loaded as CSV or through ADBC."""

from pathlib import Path

from .. import peers
from ..cases import Case, DuckdbFile, Frame, ParquetFile, SqlDatabase, Table, Warehouse
from ..lab import Lab
from ..measuring import Command
from ..paths import PROGRAMS
from ..shapes import TABLE
from .base import Job
from .dlt import Dlt, with_password
from .frames import loading_frame


class DltArrow(Dlt):
    """Its load files are Parquet, which ADBC copies into Postgres, and DuckDB reads by itself."""

    name = "dlt-arrow"
    file_format = "parquet"

    def takes(self, case: Case) -> bool:
        ends = {case.source, case.destination}
        return ends <= {Table(), ParquetFile(), Frame(), DuckdbFile()} and case.mode == "append"

    def command(self, lab: Lab, job: Job) -> Command:
        if isinstance(job.case.source, Frame):
            url = with_password(job.destination_url)
            return loading_frame(job, peers.PYTHON, self.file_format, url, self.variables(job))
        to_file = isinstance(job.case.destination, ParquetFile)
        destination = Path(job.destination_url).parent if to_file else with_password(job.destination_url)
        arguments = [with_password(job.source_url), destination, TABLE, self.file_format]
        return Command(list(map(str, [peers.PYTHON, PROGRAMS / "run_dlt_arrow.py", *arguments])), self.variables(job))


class DltLake(Dlt):
    """Its `filesystem` destination, with a table format."""

    name = "dlt-lake"

    def takes(self, case: Case) -> bool:
        return case.source == Table() and case.destination in (Warehouse("delta"), Warehouse("iceberg"))

    def command(self, lab: Lab, job: Job) -> Command:
        arguments = [with_password(job.source_url), job.destination_url, TABLE, "parquet", job.case.destination.kind]
        return Command(list(map(str, [peers.PYTHON, PROGRAMS / "run_dlt_arrow.py", *arguments])), self.variables(job))


class DltSql(Dlt):
    """To SQLite and MariaDB through its `sqlalchemy` destination, and from them through Parquet and ADBC."""

    name = "dlt-sql"

    def takes(self, case: Case) -> bool:
        return SqlDatabase in (type(case.source), type(case.destination))

    def command(self, lab: Lab, job: Job) -> Command:
        arguments = [with_password(job.source_url), with_password(job.destination_url), TABLE, "parquet"]
        return Command(list(map(str, [peers.PYTHON, PROGRAMS / "run_dlt_sql.py", *arguments])), self.variables(job))


class DltArrowCsv(DltArrow):
    name = "dlt-arrow-csv"
    file_format = "csv"

    def takes(self, case: Case) -> bool:
        return super().takes(case) and isinstance(case.destination, Table)
