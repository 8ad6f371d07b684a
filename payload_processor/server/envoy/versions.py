"""The Envoy releases at which behaviour that we rely on begins."""

# Older ones ignore request_body_buffer_limit, and send their own replies past the processor.
OLDEST_ENVOY = (1, 38)
# Older ones let unprocessed bytes out after an early end.
EARLY_END_ENVOY = (1, 40)


def spelled(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
