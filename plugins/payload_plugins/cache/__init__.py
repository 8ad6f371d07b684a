"""The `response-cache` plugin."""
