"""The processes that serve: a supervisor, its workers, and how they reload and stop."""
