"""`doctor`: what in an Envoy's config would break a processor's config, or let traffic past it.

A config dump can hold secrets. Findings therefore show only names, numbers and the values of enums.
"""
