"""Azure OpenAI: OpenAI's bodies, at addresses that name a deployment and an API version."""

import re
from urllib.parse import parse_qs, quote, urlsplit

from payload_plugins.translate import BackendConfig, escape_model
from payload_plugins.translate.providers.openai import LimitOptions, OpenAI
from payload_processor import PluginContext

_URL_PATH = re.compile(r"(?P<root>.*?)(?:/openai(?:(?P<v1>/v1)|/deployments/(?P<deployment>[^/]+))?(?:/.*)?)?/*")
_MODEL_IN_NAME = re.compile(r"(?<![a-z0-9])(?:gpt-?\d|o\d(?![a-z0-9]))[^*?]*$", re.IGNORECASE)
_PER_DEPLOYMENT = ("/chat/completions", "/completions", "/embeddings", "/audio/", "/images/")


class AzureOptions(LimitOptions):
    api_version: str | None = None
    """The api-version, such as 2024-10-21. Required unless the url ends in /openai/v1 or has one in its query."""


class Azure(OpenAI):
    """Azure OpenAI. The model's name, or the backend's `model`, is the deployment."""

    name_in_table = "azure"
    options_type = AzureOptions
    options: AzureOptions
    key_header = "api-key"

    def __init__(self, config: BackendConfig, context: PluginContext) -> None:
        super().__init__(config, context)
        if not config.url:
            raise ValueError("azure needs a url, such as https://RESOURCE.openai.azure.com")
        parts = urlsplit(config.url)
        found = _URL_PATH.fullmatch(parts.path)
        assert found is not None  # every part of it is optional
        self.is_hosted = True
        self._url = parts._replace(path=found["root"] + "/openai" + (found["v1"] or "")).geturl()
        self._is_v1, self._deployment = bool(found["v1"]), found["deployment"]
        version = self.options.api_version
        if not (version or self._is_v1 or "api-version" in parse_qs(parts.query)):
            raise ValueError("azure needs options.apiVersion, such as 2024-10-21, or a url that ends in /openai/v1")
        self._query = f"?api-version={quote(version, safe='')}" if version else ""

    def base_url(self) -> str:
        return self._url

    def base_model_name(self, model: str) -> str:
        """A deployment's name often holds its model's. Failing that, the one name that clients use for it may."""
        config = self.config
        alias = config.models[0] if config.model == model and len(config.models) == 1 else ""
        found = (_MODEL_IN_NAME.search(name) for name in (self._deployment or "", model, alias))
        return next((match[0] for match in found if match), model)

    def path(self, usual: str, model: str) -> str:
        path = super().path(usual, model)
        if not self._is_v1 and path.startswith(_PER_DEPLOYMENT):
            path = f"/deployments/{self._deployment or escape_model(model)}{path}"
        return path + self._query
