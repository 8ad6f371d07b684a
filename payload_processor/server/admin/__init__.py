"""What operators and probes talk to: health, and the metrics port with its authentication."""
