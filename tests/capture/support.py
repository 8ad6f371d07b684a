import random
from itertools import pairwise

from payload_processor.capture import KEY_PURPOSE
from payload_processor.capture.library import Library
from payload_processor.testing import BackendReply
from tests.support import chat

REPLY = BackendReply.saying("Hi", stream=False)
KEY = "sk-Zq7/Xw9+Jv4Kp2Qz8"
SAID = f"It is {KEY}, and {KEY}."
CLEAN = "It is [redacted], and [redacted]."


def cut(text, seed):
    places = sorted(random.Random(seed).sample(range(1, len(text)), len(text) // 3))
    return [text[start:end] for start, end in pairwise([0, *places, len(text)])]


class Capturing:
    """The test kit, with the one plugin that is told that its traffic is real."""

    def __init__(self, gateway, folder):
        self.gateway, self.folder, self._plugin = gateway, folder, gateway.plugin("capture")
        self._plugin._context.offline = False
        self._plugin.start()

    def send(self, id, body=None, reply=REPLY, **options):
        headers = {"x-request-id": str(id), **options.pop("headers", {})}
        return self.gateway.send(body or chat(), reply, headers=headers, **options)

    def library(self):
        self._plugin._writer.flush(60)
        return Library(self.folder, self._plugin._context.derive_key(KEY_PURPOSE))

    def ids(self):
        return [entry.summary.id for entry in self.library().entries]

    def dropped(self, reason):
        return self.gateway.metric("payload_processor_captures_dropped_total", reason=reason)
