"""OpenAI's chat and text completions, which differ only in where a choice keeps its text."""
