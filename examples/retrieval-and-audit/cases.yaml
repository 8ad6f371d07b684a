x-services: &services
  POST http://localhost:9200/search: {body: {passages: [The office opens at nine.]}}
  POST http://localhost:9300/records: {status: 204}

cases:
- name: the model gets the passages, and the streamed answer is audited
  request:
    body: {model: llama, stream: true, messages: [{role: user, content: "When do you open?"}]}
  http: *services
  backend: {says: ["At ", nine.]}
  expect:
    upstream:
      body:
        messages:
        - {role: system, content: Answer from the passages that come before the question.}
        - {role: user, content: "The office opens at nine.\n\nWhen do you open?"}
    text: At nine.
    httpCalls:
    - {url: "http://localhost:9200/search", body: {query: "When do you open?"}}
    - {url: "http://localhost:9300/records", body: {answer: At nine., end: completed}}

- name: the same plugins serve Anthropic's API
  request:
    path: /v1/messages
    body: {model: claude, max_tokens: 100, messages: [{role: user, content: "When do you open?"}]}
  http: *services
  backend: {says: At nine.}
  expect:
    upstream:
      body: {system: Answer from the passages that come before the question.}
    httpCalls:
    - {body: {query: "When do you open?"}}
    - {body: {answer: At nine.}}

- name: a request goes on unchanged while the search service is down
  request:
    body: {model: llama, messages: [{role: user, content: "When do you open?"}]}
  http:
    http://localhost:9200/*: {fault: unreachable}
    http://localhost:9300/*: {status: 204}
  backend: {says: I do not know.}
  expect:
    upstream:
      body: {messages: [{role: user, content: "When do you open?"}]}
    text: I do not know.
