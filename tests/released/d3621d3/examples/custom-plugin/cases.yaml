x-body: &body {model: m, stream: true, messages: [{role: user, content: Hi}]}

cases:
- name: an unknown team is refused
  request: {body: *body}
  expect:
    rejected: {status: 403, message: x-team}

- name: a trusted team's stream is signed
  request: {headers: {x-team: blue}, body: *body}
  backend: {says: ["It’s", " fine."]}
  expect:
    profile: trusted
    upstream: {body: {user: blue}}
    headers: {x-tier: trusted}
    text: It's fine. -- Acme
    metadata: {audit: blue 200}

- name: a reviewed team's stream is seen whole
  request: {headers: {x-team: green}, body: *body}
  backend: {says: [Two, " words"]}
  expect:
    headers: {x-words: 2, content-type: text/event-stream}
    text: Two words

- name: a long reply is withheld
  request: {headers: {x-team: green}, body: *body}
  backend: {says: one two three four five six seven eight nine ten eleven twelve thirteen}
  expect:
    rejected: {status: 403, message: 13 words}
