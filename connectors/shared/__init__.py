"""What several connectors share. Nothing here knows a particular system's settings."""
