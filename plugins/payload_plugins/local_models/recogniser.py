"""Named entities, by a token-classification model of transformers."""

import threading

# What CoNLL-2003, OntoNotes and WikiANN call each kind.
_ENTITIES = {
    "PER": "person",
    "PERSON": "person",
    "LOC": "location",
    "LOCATION": "location",
    "GPE": "location",
    "FAC": "location",
    "ORG": "organization",
    "ORGANIZATION": "organization",
}
_OVERLAP_TOKENS = 64  # when a text has more tokens than the model takes at once


class Recogniser:
    def __init__(self, source: str, offline: bool) -> None:
        from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline

        model = AutoModelForTokenClassification.from_pretrained(source, local_files_only=offline)
        tokenizer = AutoTokenizer.from_pretrained(source, local_files_only=offline)
        # Some tokenizers state no limit, and the pipeline then cuts nothing. RoBERTa reserves two positions.
        tokenizer.model_max_length = min(tokenizer.model_max_length, model.config.max_position_embeddings - 2)
        self._pipeline = pipeline(
            "token-classification",
            model=model,
            tokenizer=tokenizer,
            aggregation_strategy="first",  # a word has the label of its first token, as in training
            stride=min(_OVERLAP_TOKENS, tokenizer.model_max_length // 2),
        )
        self._in_use = threading.Lock()  # plugins share a model, and a tokenizer takes one text at a time
        self.labels = sorted({label.removeprefix("B-").removeprefix("I-") for label in model.config.label2id})
        self.entities = {_ENTITIES[label.upper()] for label in self.labels if label.upper() in _ENTITIES}

    def detect(self, text: str) -> list[tuple[str, int, int]]:
        with self._in_use:
            findings = self._pipeline(text)
        return [
            (entity, int(found["start"]), int(found["end"]))
            for found in findings
            if (entity := _ENTITIES.get(found["entity_group"].upper()))
        ]
