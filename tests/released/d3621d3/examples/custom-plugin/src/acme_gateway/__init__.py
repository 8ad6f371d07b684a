"""Example plugins. Between them they use every hook."""
