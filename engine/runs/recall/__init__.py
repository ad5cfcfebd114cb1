"""Deciding whether a sync's memory holds. This package is the only place that does.

A memory is believed while its destination, its definition and its source are those of its provenance. Where one is not,
everything is sent again if that is harmless. If it could double rows, the run fails with `state_mismatch`.
"""
