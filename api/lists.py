"""Routes that list runs, failed records and dead letters."""

from typing import Annotated

from fastapi import APIRouter, Query

from ..service import listings
from .access import needs
from .pool import Pool
from .replies import Reply, answer

router = APIRouter(prefix="/v1", tags=["lists"], dependencies=[needs("read")])

PageSize = Annotated[int, Query(ge=1, le=10_000)]
PageToken = Annotated[str, Query(description="The `next` of the page before.")]
Tables = Annotated[tuple[str, ...], Query(description="For a sync of many tables: only those that match a pattern.")]
Follow = Annotated[bool, Query(description="Give a `next` for as long as the run is live, even with no more to list.")]


@router.get("/runs", responses={200: answer(listings.RunPage, "A page of receipts.")})
async def list_runs(
    pool: Pool,
    sync: Annotated[str, Query(description="Only this sync's runs.")] = "",
    page_size: Annotated[int, Query(ge=1, le=1000)] = 50,
    page_token: PageToken = "",
) -> Reply:
    """Needs `read`. Newest first."""
    return Reply(await pool.call(listings.of_runs, sync or None, size=page_size, token=page_token))


@router.get("/runs/{job_run_id}/failed-records", responses={200: answer(listings.FailedRecordPage, "A page.")})
async def list_failed_records(
    job_run_id: str,
    pool: Pool,
    page_size: PageSize = 100,
    page_token: PageToken = "",
    follow: Follow = False,
    table: Tables = (),
) -> Reply:
    """Needs `read`. The rows that the destination refused, in the order the run recorded them."""
    return Reply(
        await pool.call(
            listings.of_failed_records, job_run_id, size=page_size, token=page_token, follow=follow, tables=table
        )
    )


@router.get("/runs/{job_run_id}/dead-letters", responses={200: answer(listings.DeadLetterPage, "A page.")})
async def list_dead_letters(
    job_run_id: str,
    pool: Pool,
    page_size: PageSize = 100,
    page_token: PageToken = "",
    follow: Follow = False,
    table: Tables = (),
) -> Reply:
    """Needs `read`. The input that this run could not read as rows, and that is still parked."""
    return Reply(
        await pool.call(
            listings.of_dead_letters, job_run_id, size=page_size, token=page_token, follow=follow, tables=table
        )
    )


@router.get("/runs/{job_run_id}/differences", responses={200: answer(listings.DifferencePage, "A page.")})
async def list_differences(job_run_id: str, pool: Pool, page_size: PageSize = 100, page_token: PageToken = "") -> Reply:
    """Needs `read`. The key and the columns of each row that an ended verify found to differ."""
    return Reply(await pool.call(listings.of_differences, job_run_id, size=page_size, token=page_token))
