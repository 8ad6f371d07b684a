"""`key`."""

import argparse
import secrets
from hashlib import sha256

from payload_processor.server.settings import Settings


def key(arguments: argparse.Namespace, settings: Settings) -> int:
    # Random enough that a plain digest protects it. The prefix lets secret scanners know it.
    made = f"sk-gw-{secrets.token_hex(24)}"
    print(f"key: {made}\nsha256: {sha256(made.encode()).hexdigest()}")
    return 0
