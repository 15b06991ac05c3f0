"""The HTTP API and the dashboard, over any `Backend`."""
