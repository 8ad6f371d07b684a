"""The config of an Envoy in front of this processor, and running that Envoy."""
