{{- if eq .Values.provider.name "gke" }}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $provider := .Values.provider }}
{{- $routing := eq $provider.gke.kind "GCPRoutingExtension" }}
{{- if $facts.backends }}
  {{- fail "on gke an extension that can choose the route runs before authorization, so it must hold no provider keys: for translate, put a release with provider.name=sidecar behind the Gateway" }}
{{- else if and $facts.spends $routing }}
  {{- fail "keys and budgets must follow the gateway's authentication, and a routing extension runs before it: set provider.gke.kind=GCPTrafficExtension" }}
{{- end }}

{{- $sent := include "payload-processor.responseEvents" . }}
{{- $skipped := concat (ne $sent "all" | ternary $facts.needs.all list | default list) (eq $sent "none" | ternary $facts.needs.headers list | default list) }}
{{- if and $skipped $routing }}
  {{- fail (printf "a routing extension never sees a response, so these plugins could not run: %s. Set provider.gke.kind=GCPTrafficExtension, which cannot change the route, or install one release of each kind" (join ", " $skipped)) }}
{{- else if $skipped }}
  {{- fail (printf "these plugins need the response: %s. Set provider.supportedEvents.responseHeaders and responseBody to true" (join ", " $skipped)) }}
{{- end }}

{{- /* The rules are those in the two kinds' CRDs. A body in full duplex needs its trailers. */}}
{{- $wanted := $provider.supportedEvents }}
{{- $events := list }}
{{- range $side := $routing | ternary (list "request") (list "request" "response") }}
  {{- $body := get $wanted (print $side "Body") }}
  {{- range $part := list "Headers" "Body" "Trailers" }}
    {{- if or (get $wanted (print $side $part)) (and $body (eq $part "Trailers")) }}
      {{- $events = append $events (print (title $side) $part) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if not (has "RequestHeaders" $events) }}
  {{- fail "the processor needs each request's headers: set provider.supportedEvents.requestHeaders to true" }}
{{- end }}
{{- if and $routing (not $wanted.requestBody) }}{{ $events = list "RequestHeaders" }}{{ end }}
{{- $timeout := $provider.messageTimeout | default "1s" }}
{{- $milliseconds := include "payload-processor.milliseconds" $timeout | atoi }}
{{- if or (lt $milliseconds 10) (gt $milliseconds 10000) }}
  {{- fail "on gke provider.messageTimeout must be from 10ms to 10s" }}
{{- end -}}
apiVersion: networking.gke.io/v1
kind: {{ $provider.gke.kind }}
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  targetRefs:
  {{- include "payload-processor.gatewayRef" . | nindent 2 }}
  extensionChains:
  - name: chain1
    extensions:
    - name: ext1
      authority: myext.com
      timeout: {{ contains "." $timeout | ternary (print $milliseconds "ms") $timeout }}
      supportedEvents: {{ toJson $events }}
      {{- if has "RequestBody" $events }}
      requestBodySendMode: FullDuplexStreamed
      {{- end }}
      {{- if has "ResponseBody" $events }}
      responseBodySendMode: FullDuplexStreamed
      {{- end }}
      backendRef: {group: "", kind: Service, name: {{ quote $facts.name }}, port: {{ $facts.port }}}
---
apiVersion: networking.gke.io/v1
kind: HealthCheckPolicy
{{ include "payload-processor.metadata" (list . (print $facts.name "-healthcheck") .Release.Namespace) }}
spec:
  targetRef: {group: "", kind: Service, name: {{ quote $facts.name }}}
  default:
    logConfig: {enabled: true}
    config:
      type: GRPC
      grpcHealthCheck: {portSpecification: USE_FIXED_PORT, port: {{ $facts.healthPort }}}
{{- end }}
