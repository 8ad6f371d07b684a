plugins:
- type: translate
  parameters:
    backends:
    - name: tgi
      provider: huggingface
      url: http://127.0.0.1:3000
      models: [smol]
      apiKey: {env: HF_TOKEN}
      defaults: {max_tokens: 64}
