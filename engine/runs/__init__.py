"""Runs as wholes: starting, moving and ending them, their triggers and notifications, cleanup and the sweep."""
