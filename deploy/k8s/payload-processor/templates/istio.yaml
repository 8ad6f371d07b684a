{{- if eq .Values.provider.name "istio" }}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $istio := .Values.provider.istio }}
{{- $host := printf "%s.%s.svc.cluster.local" $facts.name .Release.Namespace }}

{{- $operation := $istio.envoyFilter.operation }}
{{- $anchor := $istio.envoyFilter.anchorSubFilter }}
{{- if and (not $operation) (or $facts.needsAuthorization $anchor) }}
  {{- $operation = "INSERT_BEFORE" }}
  {{- $anchor = $anchor | default "envoy.filters.http.router" }}
{{- end }}
{{- $operation = $operation | default "INSERT_FIRST" }}
{{- if and (eq $operation "INSERT_AFTER") (has $anchor (list "" "envoy.filters.http.router")) }}
  {{- fail "provider.istio.envoyFilter: INSERT_AFTER needs an anchorSubFilter that comes before the router" }}
{{- end }}
{{- /* Istio's JWT filter lets a request without a token pass. It is the RBAC filter, after it, that refuses. */}}
{{- $early := eq $operation "INSERT_AFTER" | ternary "auth[nz]|metadata_exchange" "^$|auth[nz]|metadata_exchange|rbac" }}
{{- if and $facts.needsAuthorization (or (eq $operation "INSERT_FIRST") (regexMatch $early $anchor)) }}
  {{- fail "with provider keys, budgets or a cache the filter must follow the gateway's authentication: leave provider.istio.envoyFilter.operation and anchorSubFilter empty" }}
{{- end -}}
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  targetRefs:
  {{- include "payload-processor.gatewayRef" . | nindent 2 }}
  configPatches:
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            {{- if and $anchor (ne $operation "INSERT_FIRST") }}
            subFilter: {name: {{ quote $anchor }}}
            {{- end }}
    patch:
      operation: {{ $operation }}
      value:
        name: envoy.filters.http.ext_proc.payload-processor
        typed_config:
          {{- include "payload-processor.extProcFilter" (dict "root" . "cluster" (printf "outbound|%s||%s" $facts.port $host) "authority" $host) | nindent 10 }}
  - applyTo: VIRTUAL_HOST
    match: {context: GATEWAY}
    patch:
      operation: MERGE
      value:
        request_body_buffer_limit: {{ $facts.bufferBytes }}
        response_headers_to_add:
        - {header: {key: x-gateway-request-id, value: "%REQ(x-request-id):128%"}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
  {{- if $facts.backends }}
  # The router adds x-envoy-original-host after a route has removed headers, so no route can keep it from a provider.
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter: {name: envoy.filters.http.router}
    patch:
      operation: MERGE
      value:
        name: envoy.filters.http.router
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          suppress_envoy_headers: true
  {{- end }}
  # That limit has no effect before Envoy 1.38, nor on a request that matches no route as it arrives.
  - applyTo: LISTENER
    match: {context: GATEWAY}
    patch:
      operation: MERGE
      value: {per_connection_buffer_limit_bytes: {{ $facts.bufferBytes }}}
  # HTTPRoutes could be outranked by others, which would then get the keys. These go to the top of every
  # virtual host, one by one, so the last here ends up first. The refusal stays when the last backend goes,
  # since old pods still add its key.
  - applyTo: HTTP_ROUTE
    match: {context: GATEWAY}
    patch:
      operation: INSERT_FIRST
      value:
        match:
          prefix: /
          headers: [{name: x-gateway-backend, present_match: true}]
        direct_response:
          status: 502
          body:
            inline_string: {{ include "payload-processor.unknownBackend" . | quote }}
        response_headers_to_add:
        - {header: {key: content-type, value: application/json}, append_action: OVERWRITE_IF_EXISTS_OR_ADD}
  {{- range include "payload-processor.backendRoutes" $facts | fromYamlArray | reverse }}
  - applyTo: HTTP_ROUTE
    match: {context: GATEWAY}
    patch:
      operation: INSERT_FIRST
      value:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  {{- range $facts.backends }}
  - applyTo: CLUSTER
    match: {context: GATEWAY}
    patch:
      operation: ADD
      value:
        {{- include "payload-processor.cluster" (dict "name" (print "backend." .name) "address" . "ca" $istio.trustedCaFile) | nindent 8 }}
  {{- end }}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  host: {{ $host }}
  trafficPolicy:
    {{- if $facts.tls }}
    tls: {mode: SIMPLE, insecureSkipVerify: true}
    {{- end }}
    connectionPool:
      # Workers share a port, so only new connections spread over them.
      http: {maxRequestsPerConnection: 100}
{{- end }}
