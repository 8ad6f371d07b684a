cases:
- name: an adapter is routed to its base model
  request:
    body: {model: sql-v3, messages: []}
  expect:
    upstream:
      headers: {x-gateway-model-name: sql-v3, x-gateway-base-model-name: llama-3.1-8b}

- name: an alias is resolved first
  request:
    body: {model: legal, messages: []}
  expect:
    upstream:
      headers: {x-gateway-base-model-name: mistral-7b}
      body: {model: legal-v2}

- name: a client cannot choose its own route
  request:
    path: /v1/models
    headers: {x-gateway-base-model-name: mistral-7b}
  expect:
    upstream:
      headers: {x-gateway-base-model-name: null}

- name: a repeated model is refused
  request:
    body: '{"model": "sql-v3", "model": "legal-v2"}'
  expect:
    rejected: {status: 400, message: repeated}
