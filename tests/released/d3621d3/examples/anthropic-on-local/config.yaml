# Point an Anthropic client at the gateway (ANTHROPIC_BASE_URL), and vLLM or llama.cpp answers it.
plugins:
- type: translate
  parameters:
    backends:
    - name: local
      provider: openai
      url: http://127.0.0.1:8000/v1
      models: ["claude-*"]
      model: qwen3-8b
