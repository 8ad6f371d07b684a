"""Configs with `client-keys`, in which the client NAME has the key `key-of-NAME`."""

from hashlib import sha256

PRICES = {"type": "token-usage", "parameters": {"prices": {"m": {"inputPerMillion": 1000, "outputPerMillion": 2000}}}}


def digest(key):
    return sha256(key.encode()).hexdigest()


def client(name="blue", **fields):
    return {"name": name, "keys": [{"sha256": digest(f"key-of-{name}")}], **fields}


def keys(*clients, **parameters):
    listed = {} if "clientsFile" in parameters else {"clients": list(clients or [client()])}
    return {"type": "client-keys", "parameters": {**listed, **parameters}}


def bearer(name="blue"):
    return {"authorization": f"Bearer key-of-{name}"}


def translate(*models, url="http://127.0.0.1:1", **fields):
    backend = {
        "name": "b",
        "provider": "openai",
        "url": url,
        "apiKey": "provider-key",
        "models": list(models),
        **fields,
    }
    return {"type": "translate", "parameters": {"backends": [backend]}}


def code(result):
    return result.status, result.outcome.code
