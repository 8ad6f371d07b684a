"""The client APIs: where text, tools, usage and errors live in each, and which path speaks which."""

from payload_processor.dialects.endpoints import OTHER, dialect_for, error_dialect

__all__ = ["OTHER", "dialect_for", "error_dialect"]
