"""Accuracy and CPU cost of the local models, measured through the plugins: `make bench-models`."""
