"""What connectors over HTTP share. `client` sends requests, and `api` and `sending` are the base of each provider."""
