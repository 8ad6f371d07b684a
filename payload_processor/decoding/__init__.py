"""Bytes to frames to events, within limits. Nothing here knows the shape of any API."""
