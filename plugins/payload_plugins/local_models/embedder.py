"""Sentence embeddings, by sentence-transformers."""

import threading


class Embedder:
    def __init__(self, source: str, offline: bool) -> None:
        from sentence_transformers import SentenceTransformer

        self._in_use = threading.Lock()  # plugins share a model, and a tokenizer takes one text at a time
        self._model = SentenceTransformer(source, local_files_only=offline)

    def embed(self, texts: list[str]) -> list[list[float]]:
        with self._in_use:
            vectors: list[list[float]] = self._model.encode(texts, show_progress_bar=False).tolist()
        return vectors
