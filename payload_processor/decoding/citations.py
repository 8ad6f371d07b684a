"""A source that a translated reply cites, and the form that each client API has for it."""

from dataclasses import dataclass
from typing import Any

from payload_processor.api.content.events import Event


@dataclass(frozen=True, slots=True)
class Citation(Event):
    """`start` and `end` count characters in all of the choice's text. Only writers see this event: hooks meet a
    citation as side text, in the frames that were written.
    """

    url: str = ""
    title: str = ""
    quote: str = ""  # from the source
    start: int = 0
    end: int = 0
    choice: int = 0
    location: dict[str, Any] | None = None  # a place in one of the request's documents, in Anthropic's fields

    @property
    def size(self) -> int:
        return len(self.url) + len(self.title) + len(self.quote)

    def as_url_citation(self, offset: int = 0) -> dict[str, Any]:
        """For OpenAI's APIs. `offset` is where the text that will hold it begins."""
        span = {"start_index": max(self.start - offset, 0), "end_index": max(self.end - offset, 0)}
        return {"url": self.url, "title": self.title or self.url, **span}

    def as_anthropic(self) -> dict[str, Any]:
        if self.location:
            return {**self.location, "cited_text": self.quote, "document_title": self.title or None}
        source = {"url": self.url, "title": self.title or None, "cited_text": self.quote}
        return {"type": "web_search_result_location", **source, "encrypted_index": ""}
