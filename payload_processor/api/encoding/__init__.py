"""Turning a body's bytes into values and back, without changing any."""
