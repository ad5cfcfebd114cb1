"""Who is timed."""

from .base import Contender, Job
from .dlt import Dlt, DltDeleteInsert
from .dlt_arrow import DltArrow, DltArrowCsv, DltLake, DltSql
from .dlt_duckdb import DltDuckdbJsonl, DltDuckdbParquet
from .floor import Floor
from .reladiff import Reladiff
from .rowcall import ColdRowcall, WarmRowcall
from .scan import ScanHelper
from .script import PlainScript
from .sling import Sling

__all__ = ["CONTENDERS", "Contender", "Job", "WarmRowcall"]

CONTENDERS: tuple[Contender, ...] = (
    WarmRowcall(),
    ColdRowcall(),
    Dlt(),
    DltDeleteInsert(),
    DltArrow(),
    DltArrowCsv(),
    DltLake(),
    DltSql(),
    ScanHelper(),
    DltDuckdbParquet(),
    DltDuckdbJsonl(),
    Sling(),
    Reladiff(),
    PlainScript(),
    Floor(),
)
