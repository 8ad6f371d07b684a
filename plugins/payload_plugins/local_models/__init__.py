"""Models that run inside the worker. Their libraries come with the extra `models`, and are imported only on loading."""
