"""How the core works with plugins that do more than hooks can, such as translating or caching."""
