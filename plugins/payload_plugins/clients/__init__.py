"""`client-keys`: who may call the gateway, for which models, and for how much."""
