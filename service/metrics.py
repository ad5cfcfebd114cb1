"""Prometheus metrics. All come from the store, so every node gives the same answer and a restart resets nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from psycopg import Connection

from ..records.poison import PoisonReason
from ..records.receipt import LIVE, Counts, Lag, Status
from ..store import change_capture, metrics, workers
from ..store.metrics import Count, SyncState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Counter:
    name: str
    help: str
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Those after `sync`, with their values.


_COUNTERS = (
    _Counter(
        "rowcall_runs_total",
        "Runs that have ended, by status.",
        {"status": [status for status in get_args(Status) if status not in LIVE]},
    ),
    _Counter(
        "rowcall_rows_total",
        "Rows of ended runs, by what became of them.",
        {"outcome": [outcome for outcome in Counts.__annotations__ if outcome != "read"]},
    ),
    _Counter(
        "rowcall_ingest_poison_total",
        "Input that could not be read as a row, by reason and by whether it was parked or dropped.",
        {"reason": get_args(PoisonReason), "disposition": ("parked", "dropped")},
    ),
    _Counter("rowcall_failed_records_error_captured_total", "Failed records whose error text was kept."),
    _Counter("rowcall_failed_records_error_clipped_total", "Failed records whose error text was cut to length."),
    _Counter("rowcall_failed_records_error_suppressed_total", "Failed records whose error text a setting withheld."),
    _Counter("rowcall_expired_leases_total", "Slices taken over from a worker that went silent."),
)

# The field of SyncState that each shows, its name, and its help.
_GAUGES = (
    ("owed_rows", "rowcall_owed_rows", "Rows that a destination refused, and that have yet to arrive."),
    ("dead_letters", "rowcall_dead_letters", "Parked input that has been neither replayed nor discarded."),
    ("inbox_messages", "rowcall_inbox_messages", "Messages that were acknowledged and are not yet accounted for."),
    ("live_seconds", "rowcall_live_run_age_seconds", "Time since the live run was first queued; 0 if there is none."),
    (
        "seconds_since_success",
        "rowcall_last_success_age_seconds",
        "Time since a run other than a retry or a verify last succeeded; +Inf if none ever has.",
    ),
    ("differences", "rowcall_verify_differences", "Rows that the last verify found to differ; 0 if there was none."),
    ("seconds_since_verify", "rowcall_last_verify_age_seconds", "Time since the last verdict; +Inf if there is none."),
)
_LAGS: tuple[tuple[Literal["bytes", "seconds"], str], ...] = (
    ("bytes", "Log that the source keeps for a sync with cdc, as its last run found."),
    ("seconds", "Time since the moment of the source that a sync with cdc has delivered."),
)


def render(conn: Connection) -> bytes:
    """The text that Prometheus scrapes."""
    states, lags = metrics.sync_states(conn), change_capture.lags(conn)
    return generate_latest(_Reading(states, metrics.counts(conn), lags, workers.live_processes(conn)))


@dataclass(frozen=True)
class _Reading:
    states: Sequence[SyncState]
    counts: Sequence[Count]
    lags: Mapping[str, Lag]
    worker_processes: int

    def collect(self) -> Iterator[Metric]:
        yield from map(self._counter, _COUNTERS)
        for attribute, name, help in _GAUGES:
            gauge = GaugeMetricFamily(name, help, labels=["sync"])
            for state in self.states:
                if (value := getattr(state, attribute)) is not None:
                    gauge.add_metric([state.sync], value)
            yield gauge
        live = GaugeMetricFamily("rowcall_live_runs", "Runs that have not ended, by status.", labels=["sync", "status"])
        for state, status in product(self.states, LIVE):
            live.add_metric([state.sync, status], state.live_status == status)
        yield live
        for unit, help in _LAGS if self.lags else ():
            gauge = GaugeMetricFamily(f"rowcall_replication_lag_{unit}", help, labels=["sync"])
            for sync, lag in self.lags.items():
                gauge.add_metric([sync], lag[unit])
            yield gauge
        yield GaugeMetricFamily("rowcall_worker_processes", "Processes of all live workers.", self.worker_processes)

    def _counter(self, counter: _Counter) -> Metric:
        names = ["sync", *counter.labels]
        # Every series starts at zero, or `increase()` would miss the first event, which is the one to alert on.
        values = dict.fromkeys(product([state.sync for state in self.states], *counter.labels.values()), 0)
        for count in self.counts:
            if count.name == counter.name:
                values[tuple(count.labels[name] for name in names)] = count.value
        family = CounterMetricFamily(counter.name, counter.help, labels=names)
        for labels, value in values.items():
            family.add_metric(labels, value)
        return family
