"""Staging in files: each batch is a part in a hidden folder, until one publisher takes them all."""
