"""Requests and responses, with their headers and bodies."""
