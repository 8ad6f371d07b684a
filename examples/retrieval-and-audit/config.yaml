plugins:
- type: retrieval:Retrieval
  parameters: {url: "http://localhost:9200/search"}
  # Without the search service, the model answers from what it knows.
  onError: skip
  timeout: 500ms
- type: audit:Audit
  parameters: {url: "http://localhost:9300/records"}
