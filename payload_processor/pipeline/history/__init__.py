"""Recognising the turns that a client has sent before, so that an agent's request costs only what is new in it."""
