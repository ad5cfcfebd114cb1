"""Syncs of many tables: choosing them, grouping them, and leading their runs to one end."""
