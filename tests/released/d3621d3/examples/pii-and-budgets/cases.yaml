secrets: {PII_KEY: an-example-key-of-some-length}

x-hello: &hello
  headers: {x-team: blue}
  body: {model: m, stream: true, messages: [{role: user, content: Hello}]}

cases:
- name: an address is masked, and comes back although its placeholder is split
  request:
    headers: {x-team: blue}
    body: {model: m, stream: true, messages: [{role: user, content: Write to ada@example.com}]}
  backend:
    says: ["Sent to <EMA", "IL_62728592c8f06992>."]
  expect:
    upstream:
      lacks: [ada@example.com]
      contains: ["<EMAIL_62728592c8f06992>"]
    text: Sent to ada@example.com.

- name: no part of a denied phrase gets out
  request: *hello
  backend:
    says: ["It is Project Blue", "bird."]
  expect:
    rejected: {status: 403}
    text: "It is "

- name: usage is counted, and hidden from a client that did not ask
  request: *hello
  backend: {says: Hi, usage: {inputTokens: 8, outputTokens: 2}}
  expect:
    metadata: {total_tokens: 10}
    usage: null

- name: a team that has used its budget waits
  before:
  - request: *hello
    backend: {says: A long story, usage: {inputTokens: 8, outputTokens: 990}}
  request: *hello
  expect:
    rejected: {status: 429}
    upstream: null
