{{/* The sidecar's Envoy. `payload-processor envoy-config` writes its config as the pod starts. */}}

{{/* The file for --envoy-options. */}}
{{- define "payload-processor.envoyOptions" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $sidecar := .Values.provider.sidecar }}
{{- /* A mistake in a URL should fail the install, and not only the pod. */}}
{{- range $index, $route := $sidecar.routes }}
  {{- $_ := include "payload-processor.address" (dict "url" .url "what" (printf "provider.sidecar.routes[%d]" $index)) }}
{{- end }}
{{- with $sidecar.upstream }}
  {{- $_ := include "payload-processor.address" (dict "url" . "what" "provider.sidecar.upstream") }}
{{- end }}
{{- $options := pick $sidecar "routes" "httpFilters" "extraClusters" "trustedCaFile" "healthPort" "adminPort" }}
{{- $modes := include "payload-processor.processingMode" . | fromYaml }}
{{- $_ := set $options "extProc" (dict "processing_mode" $modes "message_timeout" $facts.messageTimeout) }}
{{- if ($sidecar.tls).secretName }}
  {{- $_ := set $options "tls" (dict "certFile" "/run/envoy-certificate/tls.crt" "keyFile" "/run/envoy-certificate/tls.key") }}
{{- end }}
{{- merge $options (dict "version" 1 "reusePort" true) | toPrettyJson }}
{{- end }}

{{- define "payload-processor.envoyConfigContainer" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $sidecar := .Values.provider.sidecar -}}
name: envoy-config
args:
- envoy-config
{{ include "payload-processor.args" . }}
- {{ print "--host=" $facts.host | quote }}
- --port={{ $sidecar.port }}
- {{ print "--upstream=" ($sidecar.upstream | default "") | quote }}
- --envoy-options=/etc/envoy/options.json
- --output=/run/envoy/envoy.json
terminationMessagePolicy: FallbackToLogsOnError
{{ include "payload-processor.surroundings" . }}
- {name: envoy-config, mountPath: /etc/envoy, readOnly: true}
- {name: envoy-bootstrap, mountPath: /run/envoy}
{{- end }}

{{- define "payload-processor.envoyVolumes" -}}
- name: envoy-config
  configMap: {name: {{ include "payload-processor.envoyConfigMap" . }}}
- name: envoy-bootstrap
  emptyDir: {sizeLimit: 16Mi}
{{- with (.Values.provider.sidecar.tls).secretName }}
- name: envoy-certificate
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "payload-processor.envoyContainer" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $sidecar := .Values.provider.sidecar -}}
name: envoy
image: {{ quote $sidecar.image }}
command: [envoy]
args: [--config-path, /run/envoy/envoy.json, --concurrency, {{ quote $sidecar.concurrency }}, --disable-hot-restart, --log-level, warn, --file-flush-interval-msec, "250"]
ports:
- {name: http, containerPort: {{ $sidecar.port }}}
- {name: envoy-health, containerPort: {{ $sidecar.healthPort }}}
readinessProbe:
  httpGet: {path: /readyz, port: {{ $sidecar.healthPort }}}
  periodSeconds: 2
  timeoutSeconds: 3
livenessProbe:
  tcpSocket: {port: {{ $sidecar.healthPort }}}
  periodSeconds: 10
  failureThreshold: 6
lifecycle:
  preStop:
    exec:
      command: [bash, /etc/envoy/drain.sh, {{ quote $sidecar.adminPort }}, {{ quote $facts.drainDelay }}, {{ quote $facts.gracePeriod }}]
resources: {{ toJson $sidecar.resources }}
securityContext: {{ toJson .Values.payloadProcessor.securityContext }}
volumeMounts:
- {name: envoy-config, mountPath: /etc/envoy, readOnly: true}
- {name: envoy-bootstrap, mountPath: /run/envoy, readOnly: true}
{{- if ($sidecar.tls).secretName }}
- {name: envoy-certificate, mountPath: /run/envoy-certificate, readOnly: true}
{{- end }}
- {{ include "payload-processor.socketMount" . }}
{{- with .Values.payloadProcessor.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Named after its content: it is read once, so a change must roll the pods. */}}
{{- define "payload-processor.envoyConfigMap" -}}
{{ .Values.payloadProcessor.name }}-envoy-{{ include "payload-processor.envoyOptions" . | sha256sum | trunc 8 }}
{{- end }}
