{{/* The processor's flags, all as text: the chart's choices, overlaid with the user's. */}}
{{- define "payload-processor.flags" -}}
{{- $values := .Values.payloadProcessor }}
{{- $provider := .Values.provider }}
{{- $flags := dict "grpc-health-port" $values.healthCheckPort "tracing" $values.tracing.enabled }}
{{- $_ := merge $flags (dict "state-dir" "/var/lib/payload-processor" "secret-file" (include "payload-processor.secretFile" .)) }}
{{- if include "payload-processor.besideEnvoy" . }}
  {{- $_ := set $flags "unix-socket" "/run/payload-processor/ext_proc.sock" }}
  {{- $chosen := false }}
  {{- range $values.env }}{{ $chosen = or $chosen (eq .name "PAYLOAD_PROCESSOR_TRANSPORT") }}{{ end }}
  {{- if not $chosen }}{{ $_ := set $flags "transport" "direct" }}{{ end }}
{{- else }}
  {{- $_ := set $flags "grpc-port" $values.port }}
  {{- if eq $provider.name "envoy-gateway" }}{{ $_ := set $flags "secure-serving" false }}{{ end }}
{{- end }}
{{- if and (eq $provider.name "sidecar") (regexMatch `[:-]v1\.([4-9][0-9]|[0-9]{3})\b` $provider.sidecar.image) }}
  {{- $_ := set $flags "early-end" true }}
{{- end }}
{{- if and (has $provider.name (list "istio" "envoy-gateway")) (eq $provider.bodyMode "buffered") }}
  {{- $_ := set $flags "assume-body-mode" "buffered" }}
{{- end }}
{{- if eq $provider.name "sidecar" }}
  {{- $chosen := false }}
  {{- range $values.env }}{{ $chosen = or $chosen (eq .name "PAYLOAD_PROCESSOR_ACCESS_LOG") }}{{ end }}
  {{- if not $chosen }}{{ $_ := set $flags "access-log" true }}{{ end }}
{{- end }}
{{- /* A gateway's Envoy does not have the processor's environment. `envFrom` may hold any variable. */}}
{{- $hasOwnNetwork := not (empty $values.envFrom) }}
{{- range $values.env }}{{ $hasOwnNetwork = or $hasOwnNetwork (regexMatch "^(?i:https?_proxy)$|^SSL_CERT_(FILE|DIR)$" .name) }}{{ end }}
{{- if and $hasOwnNetwork (has $provider.name (list "istio" "envoy-gateway")) }}
  {{- $hasAuthorities := and (eq $provider.name "istio") (ne $provider.istio.trustedCaFile "/etc/ssl/certs/ca-certificates.crt") }}
  {{- $_ := set $flags "envoy-lacks" (ternary "proxy" "proxy-and-authorities" $hasAuthorities) }}
{{- end }}
{{- $responseEvents := include "payload-processor.responseEvents" . }}
{{- if ne $responseEvents "all" }}{{ $_ := set $flags "response-events" $responseEvents }}{{ end }}
{{- range $name, $value := omit $values.flags "config-text" }}
  {{- if has $name (list "config-file" "unix-socket") }}
    {{- fail (printf "payloadProcessor.flags.%s is set by the chart; see payloadProcessor.customConfig and provider.name" $name) }}
  {{- end }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $flags $name $value }}{{ end }}
{{- end }}
{{- range $name, $value := $flags }}{{ $_ := set $flags $name (include "payload-processor.text" $value) }}{{ end }}
{{- toJson $flags }}
{{- end }}

{{- define "payload-processor.secretFile" -}}
/run/payload-processor-gateway/secret
{{- end }}

{{- define "payload-processor.inGatewayPods" -}}
{{- if and (eq .Values.provider.name "envoy-gateway") .Values.provider.envoyGateway.inGatewayPods }}true{{ end }}
{{- end }}

{{- define "payload-processor.besideEnvoy" -}}
{{- if or (eq .Values.provider.name "sidecar") (include "payload-processor.inGatewayPods" .) }}true{{ end }}
{{- end }}

{{/* Everything that the templates derive from the values, as JSON. Numbers are text, which survives the trip. */}}
{{- define "payload-processor.facts" -}}
{{- $values := .Values.payloadProcessor }}
{{- $provider := .Values.provider }}
{{- $facts := include "payload-processor.configFacts" . | fromJson }}
{{- $flags := include "payload-processor.flags" . | fromJson }}
{{- $in := merge (dict) $flags (dict
  "allow-anonymous" "false" "host" "0.0.0.0" "metrics-port" "9090" "workers" "1" "secure-serving" "true" "metrics-endpoint-auth" "true"
  "drain-delay" "5s" "grace-period" "60s" "hook-timeout" "8s" "max-request-bytes" "64Mi" "max-response-bytes" "64Mi") }}
{{- $off := list "false" "f" "0" "no" "off" }}
{{- $inGatewayPods := include "payload-processor.inGatewayPods" . | empty | not }}

{{- /* open-keys.yaml installs such a config only behind something that admits clients, which the processor cannot see. */}}
{{- if and $facts.holdsKeys (not $facts.checksKeys) }}{{ $_ := set $flags "allow-anonymous" "true" }}{{ end }}

{{- $sockets := list }}
{{- with get $flags "unix-socket" }}
  {{- $first := . }}
  {{- if lt (atoi $in.workers) 1 }}
    {{- fail "beside Envoy each worker has its own socket, so payloadProcessor.flags.workers must be a number above 0" }}
  {{- end }}
  {{- range until (atoi $in.workers) }}{{ $sockets = append $sockets (eq . 0 | ternary $first (print $first "." .)) }}{{ end }}
  {{- /* Envoy has drained and stopped by the time that its sidecar is told to. */}}
  {{- $_ := set $flags "drain-delay" "0s" }}
{{- end }}

{{- $hookTimeout := include "payload-processor.seconds" (get $in "hook-timeout") }}
{{- $messageTimeout := include "payload-processor.seconds" ($provider.messageTimeout | default (add $hookTimeout 2) | toString) }}
{{- $drainDelay := include "payload-processor.seconds" (get $in "drain-delay") }}
{{- $gracePeriod := include "payload-processor.seconds" (get $in "grace-period") }}
{{- $largestBody := max (include "payload-processor.bytes" (get $in "max-request-bytes")) (include "payload-processor.bytes" (get $in "max-response-bytes")) }}

{{- /*
Running pods reload their config, but not Python modules or Envoy's routes. A config that goes with other
ones gets a ConfigMap of its own, so that an old pod never sends a new key along an old route.
*/}}
{{- $fixed := list $facts.backends (and $facts.backends (without $facts.withheld "x-gateway-backend")) $values.customPlugins.files $values.customPlugins.existingConfigMap $values.customPlugins.images | compact }}

{{- /* A ledger in the state folder belongs to one pod. */}}
{{- $gatewayPods := dig "provider" "kubernetes" dict ($provider.envoyGateway.envoyProxy | default dict) }}
{{- $severalPods := $inGatewayPods | ternary
  (or (gt (int ($gatewayPods.envoyDeployment).replicas) 1) (hasKey $gatewayPods "envoyHpa") (hasKey $gatewayPods "envoyDaemonSet"))
  (gt (int (.Values.autoscaling.enabled | ternary .Values.autoscaling.maxReplicas $values.replicas)) 1) }}
{{- if and $facts.keepsLedger $severalPods }}
  {{- fail (printf "each replica would keep its own ledger for %s, grant whole budgets and lose its totals: set the plugin's `redis`, or run one replica. Without budgets, client-keys also takes `countUsage: false`" (join " and " $facts.keepsLedger)) }}
{{- end }}
{{- $ownsLedger := not (empty $facts.keepsLedger) }}

{{- $captures := include "payload-processor.captures" . | fromJson }}
{{- $claimsForCaptures := and (not (empty $captures.folders)) (empty $values.captureVolume) }}
{{- if and $claimsForCaptures $severalPods }}
  {{- fail "replicas cannot share the claim that the chart makes for captures: set payloadProcessor.captureVolume to {persistentVolumeClaim: {claimName: NAME}} with a claim that is ReadWriteMany, or run one replica. With {emptyDir: {}}, captures end with their pod" }}
{{- end }}

{{- merge $facts (dict
  "ownsVolume" (or $ownsLedger $claimsForCaptures)
  "captures" $captures
  "captureClaim" ($claimsForCaptures | ternary (print $values.name "-captures") "")
  "stateClaim" (and $ownsLedger (not ($values.state).volume) | ternary (print $values.name "-state") "")
  "name" $values.name
  "account" (printf "%s-%s" $values.name .Release.Name)
  "clusterName" (printf "%s-%s-%s" $values.name .Release.Name .Release.Namespace)
  "configMap" (empty $fixed | ternary $values.name (printf "%s-%s" $values.name (toJson $fixed | sha256sum | trunc 8)))
  "configFile" (include "payload-processor.customConfig" . | empty | ternary "default-ipp-config.yaml" "custom-ipp-config.yaml")
  "secret" (eq (get $flags "secret-file") (include "payload-processor.secretFile" .) | ternary (($values.state).existingSecret | default (print $values.name "-secret")) "")
  "allowsAnonymous" (not (has (get $in "allow-anonymous" | lower) $off))
  "inGatewayPods" $inGatewayPods
  "podNamespace" ($inGatewayPods | ternary $provider.envoyGateway.proxyNamespace .Release.Namespace)
  "flags" $flags
  "sockets" $sockets
  "host" $in.host
  "port" (get $in "grpc-port")
  "healthPort" (get $in "grpc-health-port")
  "metricsPort" (get $in "metrics-port")
  "tls" (not (has (get $in "secure-serving" | lower) $off))
  "metricsAuth" (not (has (get $in "metrics-endpoint-auth" | lower) $off))
  "tracing" (not (has (lower $in.tracing) $off))
  "drainDelay" $drainDelay
  "gracePeriod" $gracePeriod
  "messageTimeout" (print $messageTimeout "s")
  "bufferBytes" (add $largestBody 1048576 | min 2145386496 | toString)
  ) | toJson }}
{{- end }}

{{- define "payload-processor.labels" -}}
app: {{ .Values.payloadProcessor.name | quote }}
app.kubernetes.io/name: payload-processor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* An object's metadata, from a list of the root, a name and, unless it is cluster-wide, a namespace. */}}
{{- define "payload-processor.metadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  {{- range slice . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "payload-processor.labels" (first .) | nindent 4 }}
{{- end }}

{{- define "payload-processor.gatewayRef" -}}
- group: gateway.networking.k8s.io
  kind: Gateway
  name: {{ .Values.inferenceGateway.name | quote }}
{{- end }}

{{- define "payload-processor.envoyGatewayPodLabels" -}}
gateway.envoyproxy.io/owning-gateway-name: {{ .Values.inferenceGateway.name | quote }}
gateway.envoyproxy.io/owning-gateway-namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Metadata in the release's namespace, from a list of the root, a name and more labels. */}}
{{- define "payload-processor.labelledMetadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- merge (dict) (last .) (include "payload-processor.labels" (first .) | fromYaml) | toYaml | nindent 4 }}
{{- end }}
