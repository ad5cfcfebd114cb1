"""Seeded faults on real processes, judged from outside. docs/concepts/guarantees.md describes it."""
