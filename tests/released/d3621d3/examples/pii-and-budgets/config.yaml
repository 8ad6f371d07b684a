plugins:
- type: deny-content
  parameters: {phrases: [project bluebird]}
- type: redact-pii
  parameters: {entities: [email, card], restore: true, key: {env: PII_KEY}}
# Have Envoy's authentication set x-team, or clients will spend each other's budgets.
- type: token-budget
  parameters: {keyHeader: x-team, tokens: 1000, per: 1h, defaultMaxTokens: 200}
- type: token-usage
