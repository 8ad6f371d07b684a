plugins:
- {type: acme-tiers, name: tiers, parameters: {teams: {blue: trusted, green: reviewed}}}
- {type: acme-audit, name: audit}
- {type: acme-signature, name: sign, parameters: {text: " -- Acme"}}
- {type: acme-plain-quotes, name: quotes}
- {type: acme-review, name: review}
preProcessing: [tiers]
profiles:
- {name: trusted, plugins: [audit, quotes, sign]}
- {name: reviewed, plugins: [audit, review]}
postProcessing: [tiers]
