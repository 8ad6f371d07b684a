"""Configured settings in a chat request. They are named as this API names them, so little changes."""

from payload_plugins.translate.formats.spellings import EMBEDDING_ONLY, Spellings


class ChatSpellings(Spellings):
    foreign = EMBEDDING_ONLY
    limit_field = None
