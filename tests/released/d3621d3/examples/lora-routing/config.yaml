# Envoy, or an HTTPRoute, matches on x-gateway-base-model-name to reach the pool that serves the adapter.
plugins:
- type: model-alias
  parameters:
    aliases: {legal: legal-v2}
- type: body-field-to-header
  parameters: {fieldName: model, headerName: x-gateway-model-name}
- type: base-model-to-header
  parameters:
    # In a cluster, leave this out and the map follows labelled ConfigMaps.
    models:
      mistral-7b: [legal-v2, support-v1]
      llama-3.1-8b: [sql-v3]
