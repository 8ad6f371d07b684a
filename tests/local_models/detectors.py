"""A detector that needs no model: it knows a few names, but only after a cue, as a model relies on context."""

import re
import threading

CUES = {"Dear": "person", "in": "location", "at": "organization", "as": "colour"}
NAME = re.compile(rf"\b({'|'.join(CUES)}) ((?:[A-Z<][\w<>]*[ -]?)+|王小明)")


class Cued:
    def __init__(self):
        self.seen = []
        self.threads = set()

    def detect(self, text):
        self.seen.append(text)
        self.threads.add(threading.current_thread())
        return [(CUES[found[1]], *found.span(2)) for found in NAME.finditer(text)]


class Greedy:
    def detect(self, text):
        return [("person", 0, len(text))]


class Astray:
    def detect(self, text):
        return [("person", 0, len(text) + 1)]
