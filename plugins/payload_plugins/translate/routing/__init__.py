"""Which backends a request tries, in what order, and what their failures mean."""
