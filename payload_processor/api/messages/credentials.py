"""Where a request may carry a credential."""

from urllib.parse import unquote

# The headers and query parameters in which the providers' SDKs send an API key.
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
KEY_PARAMETERS = ("key", "api-key", "api_key", "access_token")
# Those, and what browsers, clouds and login proxies add to prove who asks.
CREDENTIAL_HEADERS = (
    *KEY_HEADERS,
    "proxy-authorization",
    "cookie",
    "x-amz-security-token",
    "x-forwarded-client-cert",
    "x-forwarded-access-token",
    "x-auth-request-access-token",
    "cf-access-jwt-assertion",
    "cf-access-client-secret",
    "x-goog-iap-jwt-assertion",
    "x-amzn-oidc-accesstoken",
    "x-amzn-oidc-data",
)


def parameter_name(pair: str) -> str:
    return unquote(pair.partition("=")[0]).lower()


def split_keys(query: str) -> tuple[list[str], list[str]]:
    """The keys in a query, and its other `name=value` pairs as they were written."""
    keys, others = [], []
    for pair in filter(None, query.split("&")):
        if parameter_name(pair) in KEY_PARAMETERS:
            keys.append(unquote(pair.partition("=")[2]))
        else:
            others.append(pair)
    return keys, others
