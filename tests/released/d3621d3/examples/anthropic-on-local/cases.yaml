x-request: &request
  model: claude-sonnet
  max_tokens: 100
  system: Be brief.
  messages: [{role: user, content: "Weather in Oslo?"}]
  tools:
  - name: weather
    input_schema: {type: object, properties: {city: {type: string}}}

cases:
- name: a message becomes a chat completion
  request:
    path: /v1/messages
    headers: {x-api-key: the-clients-own}
    body: *request
  backend: {says: Cold., usage: {inputTokens: 20, outputTokens: 2}}
  expect:
    upstream:
      path: /v1/chat/completions
      headers: {x-api-key: null}
      body:
        model: qwen3-8b
        messages: [{role: system, content: Be brief.}, {role: user}]
    body: {type: message, stop_reason: end_turn}
    text: Cold.
    usage: {inputTokens: 20, outputTokens: 2}

- name: a tool call streams back as Anthropic's events
  request:
    path: /v1/messages
    body: {<<: *request, stream: true}
  backend:
    toolCalls: [{name: weather, arguments: {city: Oslo}}]
  expect:
    contains: ["event: message_stop"]
    toolCalls: [{name: weather, arguments: {city: Oslo}}]

- name: an error arrives in Anthropic's shape
  request: {path: /v1/messages, body: *request}
  backend: {status: 429, body: {error: {message: Too busy}}}
  expect:
    status: 429
    body: {type: error, error: {type: rate_limit_error, message: Too busy}}
