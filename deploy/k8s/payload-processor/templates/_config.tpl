{{/* The text of the user's config, or nothing. `plugins` is how llm-d's earlier chart took it. */}}
{{- define "payload-processor.customConfig" -}}
{{- $values := .Values.payloadProcessor }}
{{- $header := dict "apiVersion" "llm-d.ai/v1alpha1" "kind" "PayloadProcessorConfig" }}
{{- $config := get $values.flags "config-text" | default $values.customConfig }}
{{- if and (kindIs "string" $config) (not (trim $config)) }}
  {{- fail "payloadProcessor.customConfig is empty; leave it out to get the default config" }}
{{- end }}
{{- if and $config (kindIs "string" $config) }}
  {{- $config | trimPrefix "\ufeff" }}
{{- else if $config }}
  {{- merge $header $config | toYaml }}{{ "\n" }}
{{- else if $values.plugins }}
  {{- $plugins := list }}
  {{- range $values.plugins }}
    {{- $given := .json | default dict }}
    {{- if kindIs "string" $given }}{{ $given = mustFromJson $given }}{{ end }}
    {{- $parameters := dict }}
    {{- range $key, $value := $given }}
      {{- $_ := set $parameters (get (dict "field_name" "fieldName" "header_name" "headerName") $key | default $key) $value }}
    {{- end }}
    {{- $plugins = append $plugins (dict "type" .type "name" (.name | default .type) "parameters" $parameters) }}
  {{- end }}
  {{- set $header "plugins" $plugins | toYaml }}{{ "\n" }}
{{- end }}
{{- end }}

{{- define "payload-processor.defaultConfig" -}}
apiVersion: llm-d.ai/v1alpha1
kind: PayloadProcessorConfig
plugins:
- type: body-field-to-header
  parameters: {fieldName: model, headerName: X-Gateway-Model-Name}
- type: base-model-to-header
{{ end }}

{{/* The file that model-config-datasource reads, or nothing. */}}
{{- define "payload-processor.modelsFile" -}}
{{- $catalog := .models | default dict }}
{{- $models := list }}
{{- $names := list }}
{{- range $catalog.models }}
  {{- $model := omit . "pricing" "inputPerMillion" "outputPerMillion" }}
  {{- $given := merge (dict) (.pricing | default dict) (pick . "inputPerMillion" "outputPerMillion") }}
  {{- $pricing := dict }}
  {{- range $key, $price := $given }}{{ $_ := set $pricing (snakecase $key) $price }}{{ end }}
  {{- if $pricing }}{{ $_ := set $model "pricing" $pricing }}{{ end }}
  {{- $models = append $models $model }}
  {{- $names = append $names .name }}
{{- end }}
{{- range .listModels }}
  {{- if not (has . $names) }}{{ $models = append $models (dict "name" .) }}{{ end }}
{{- end }}
{{- if $models }}{{ dict "models" $models "groups" ($catalog.groups | default list) | toPrettyJson }}{{ end }}
{{- end }}

{{/* Where a `translate` backend lives. Without a `url`, this must agree with the provider's own default. */}}
{{- define "payload-processor.backendUrl" -}}
{{- $options := .options | default dict }}
{{- $public := dict
  "openai" "api.openai.com"
  "anthropic" "api.anthropic.com"
  "gemini" "generativelanguage.googleapis.com"
  "huggingface" "router.huggingface.co"
  "cohere" "api.cohere.com"
  "mistral" "api.mistral.ai" }}
{{- $provider := toString .provider }}
{{- if kindIs "map" .url }}
  {{- fail (printf "the backend %q takes its url from a variable; write it out, so that the chart can make its route" .name) }}
{{- else if .url }}
  {{- trim .url }}
{{- else if hasKey $public $provider -}}
  https://{{ get $public $provider }}
{{- else if and (eq $provider "bedrock") $options.region }}
  {{- $domains := dict "cn-" "amazonaws.com.cn" "eusc-" "amazonaws.eu" "us-iso-" "c2s.ic.gov" "us-isob-" "sc2s.sgov.gov" "us-isof-" "csp.hci.ic.gov" "eu-isoe-" "cloud.adc-e.uk" -}}
  https://bedrock-runtime.{{ $options.region }}.{{ regexFind "^(cn|eusc|..-iso.?)-" $options.region | get $domains | default "amazonaws.com" }}
{{- else if eq $provider "vertex" }}
  {{- if eq ($options.location | default "global") "global" -}}
    https://aiplatform.googleapis.com
  {{- else if has $options.location (list "us" "eu") -}}
    https://aiplatform.{{ $options.location }}.rep.googleapis.com
  {{- else -}}
    https://{{ $options.location }}-aiplatform.googleapis.com
  {{- end }}
{{- else }}
  {{- $option := eq $provider "bedrock" | ternary " or options.region" "" }}
  {{- fail (printf "the backend %q needs a url%s, so that the chart can make its route" .name $option) }}
{{- end }}
{{- end }}

{{/* Headers that a provider may need, whatever a plugin reads from them. */}}
{{- define "payload-processor.headersOfApis" -}}
^(:|(authorization|(x-)?api-key|host|user-agent|x-request-id)$|accept|(content|anthropic|openai|x-amz|x-goog|x-hf)-)
{{- end }}

{{/*
What the chart must know about the config, as JSON.
backends: the name and address of each `translate` backend and MCP server.
groups: a model has several backends.
waitSeconds: the longest that a request may wait for content, as `envoy-config` works it out.
needs: the names of the plugins that need `all` of a response, its `headers`, or `none` of it.
spends: a plugin adds a credential or charges a budget.
needsAuthorization: a plugin spends, or answers from a cache, so only authorized requests may reach it.
holdsKeys: a plugin adds a credential of the gateway's.
hasSecrets: the config has any secret.
checksKeys: client-keys admits only clients with a key.
keepsLedger: the names of the plugins that keep a ledger in the state folder.
withheld: the request headers that providers must not get, as `envoy-config` works them out.
*/}}
{{- define "payload-processor.configFacts" -}}
{{- $config := include "payload-processor.customConfig" . | default (include "payload-processor.defaultConfig" .) | fromYaml }}
{{- if not $config }}{{ fail "payloadProcessor.customConfig is empty; leave it out to get the default config" }}{{ end }}
{{- with $config.Error }}{{ fail (print "payloadProcessor.customConfig is not a YAML map: " .) }}{{ end }}
{{- $facts := dict "backends" list "groups" false "waitSeconds" "3600" "needs" dict "spends" false "needsAuthorization" false "holdsKeys" false "hasSecrets" false "checksKeys" false "keepsLedger" list "withheld" (list "x-gateway-backend") "watchesConfigMaps" false }}
{{- $custom := .Values.payloadProcessor.customPlugins }}
{{- $seen := dict }}
{{- range $config.plugins }}
  {{- $plugin := kindIs "map" . | ternary . (dict "type" .) }}
  {{- $type := dig "type" "" $plugin | toString }}
  {{- $need := include "payload-processor.responseNeed" (list $plugin ($custom.files | default dict)) }}
  {{- $_ := set $facts.needs $need (append (get $facts.needs $need | default list) ($plugin.name | default $type)) }}
  {{- if has $type (list "translate" "payload_plugins.translate.plugin:Translate") }}
    {{- range (.parameters).groups }}
      {{- $longest := 0 }}
      {{- range list .firstTokenTimeout .replyTimeout | compact }}
        {{- $longest = include "payload-processor.text" . | include "payload-processor.seconds" | mul 2 | max $longest }}
      {{- end }}
      {{- with .totalTimeout }}{{ $longest = include "payload-processor.text" . | include "payload-processor.seconds" }}{{ end }}
      {{- $_ := set $facts "groups" true }}
      {{- $_ := set $facts "waitSeconds" (max $facts.waitSeconds $longest | toString) }}
    {{- end }}
    {{- range (.parameters).backends }}
      {{- $name := required "every backend of translate needs a name" .name | toString }}
      {{- /* The clouds, and perhaps a provider of the user's, find credentials by themselves. */}}
      {{- if or .apiKey (not (has .provider (list "openai" "azure" "anthropic" "gemini" "huggingface" "cohere" "mistral" "ollama"))) }}
        {{- $_ := set $facts "holdsKeys" true }}
      {{- end }}
      {{- $url := include "payload-processor.backendUrl" . }}
      {{- $backend := include "payload-processor.address" (dict "url" $url "what" (printf "the backend %q" $name)) | fromJson }}
      {{- $origin := print $backend.tls $backend.authority }}
      {{- if not (hasKey $seen $name) }}
        {{- $_ := set $seen $name $origin }}
        {{- $_ := set $facts "backends" (append $facts.backends (set (omit $backend "path") "name" $name)) }}
      {{- else if ne (get $seen $name) $origin }}
        {{- fail (printf "two backends are named %q but have different hosts; rename one" $name) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if regexMatch "^mcp$|:McpServers$" $type }}
    {{- range (.parameters).servers }}
      {{- $name := required "every server of mcp needs a name" .name | toString }}
      {{- $what := printf "the MCP server %q" $name }}
      {{- if kindIs "map" .url }}{{ fail (print $what " takes its url from a variable; write it out, so that the chart can make its route") }}{{ end }}
      {{- $server := include "payload-processor.address" (dict "url" (required (print $what " needs a url") .url) "what" $what) | fromJson }}
      {{- $_ := set $facts "backends" (append $facts.backends (set (omit $server "path") "name" (print "mcp-" $name))) }}
      {{- if .apiKey }}{{ $_ := set $facts "holdsKeys" true }}{{ end }}
    {{- end }}
  {{- end }}
  {{- $hasSecret := regexReplaceAll `"pins":\{[^}]*\}` (toJson .) "" | regexMatch `(?i)\{"(env|file)":|"(authorization|[a-z-]*api-key)":` }}
  {{- $keepsItsSecrets := regexMatch "^(client-keys|token-budget|response-cache|redact-pii|tool-policy)$|:(ClientKeys|TokenBudget|ResponseCache|RedactPii|ToolPolicy)$" $type }}
  {{- $sendsSecret := and $hasSecret (not $keepsItsSecrets) }}
  {{- if $sendsSecret }}{{ $_ := set $facts "holdsKeys" true }}{{ end }}
  {{- if or $hasSecret $facts.holdsKeys }}{{ $_ := set $facts "hasSecrets" true }}{{ end }}
  {{- if or $facts.backends $sendsSecret (regexMatch "^(token-budget|client-keys)$|:(TokenBudget|ClientKeys)$" $type) }}
    {{- $_ := set $facts "spends" true }}
  {{- end }}
  {{- if or $facts.spends (regexMatch "^response-cache$|:ResponseCache$" $type) }}
    {{- $_ := set $facts "needsAuthorization" true }}
  {{- end }}
  {{- $given := $plugin.parameters | default dict }}
  {{- $checksKeys := regexMatch "^client-keys$|:ClientKeys$" $type }}
  {{- if and $checksKeys (not $given.identityHeader) }}{{ $_ := set $facts "checksKeys" true }}{{ end }}
  {{- if and (or (regexMatch "^token-budget$|:TokenBudget$" $type) $checksKeys) (not $given.redis) (not (has (toString $given.countUsage | lower) (list "false" "no" "off"))) }}
    {{- $_ := set $facts "keepsLedger" (append $facts.keepsLedger ($plugin.name | default $type)) }}
  {{- end }}
  {{- if or $checksKeys (regexMatch "^token-(budget|usage)$|:Token(Budget|Usage)$" $type) }}
    {{- range concat (list $given.identityHeader $given.userHeader $given.keyHeader) ($given.recordHeaders | default list) | compact }}
      {{- if not (regexMatch (include "payload-processor.headersOfApis" .) (lower .)) }}
        {{- $_ := set $facts "withheld" (append $facts.withheld (lower .) | uniq | sortAlpha) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if regexMatch "^base-model-to-header$|:BaseModelToHeader$" $type }}
    {{- $_ := set $facts "watchesConfigMaps" true }}
  {{- end }}
{{- end }}
{{- toJson $facts }}
{{- end }}
