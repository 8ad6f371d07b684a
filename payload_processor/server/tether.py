"""Ends a child process when its parent ends, even by SIGKILL. Run as a script, this file becomes the given program."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def tethered(*command: str) -> list[str]:
    """In place of `preexec_fn`, whose fork restarts gRPC's threads in the child, where they now and then abort it."""
    return [sys.executable, "-I", "-S", __file__, *command]


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.argv[1], sys.argv[1:])
