"""What each model family accepts. `table.yaml` holds the facts, and `rules.py` says what each of them means."""
