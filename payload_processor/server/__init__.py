"""The running service. `service` joins the four subpackages; `gateway` adds an Envoy in front."""
