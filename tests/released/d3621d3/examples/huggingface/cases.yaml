secrets: {HF_TOKEN: hf_example}

cases:
- name: a text completion streams from the native route
  request:
    path: /v1/completions
    headers: {authorization: Bearer the-clients-own}
    body: {model: smol, prompt: Once upon a time, temperature: 0, stream: true, stream_options: {include_usage: true}}
  backend: {file: tokens.sse}
  expect:
    upstream:
      headers: {authorization: Bearer hf_example, x-gateway-backend: tgi}
      body:
        inputs: Once upon a time
        parameters: {max_new_tokens: 64, do_sample: false, temperature: null}
    text: " there was"
    finishReason: stop
    usage: {inputTokens: 4, outputTokens: 3}

- name: chat keeps its limit at the top level
  request:
    body: {model: smol, max_completion_tokens: 9, messages: [{role: user, content: Hi}]}
  backend: {says: Hello}
  expect:
    upstream:
      path: /v1/chat/completions
      body: {max_tokens: 9, max_completion_tokens: null}
    text: Hello

- name: an error under a 200 gets its proper status
  request:
    path: /v1/completions
    body: {model: smol, prompt: Hi, stream: true}
  backend:
    body: "data: {\"error\": \"Model is overloaded\", \"error_type\": \"overloaded\"}\n\n"
  expect: {status: 429, error: overloaded}

- name: an unknown model is a 404
  request:
    body: {model: large, messages: [{role: user, content: Hi}]}
  expect:
    rejected: {status: 404, message: large}
