"""The one HTTP client that every HTTP connector uses."""
