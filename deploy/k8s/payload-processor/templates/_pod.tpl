{{/* The processor's container. Its volumes' names are long because they may join a pod that is not ours. */}}
{{- define "payload-processor.container" -}}
{{- $facts := include "payload-processor.facts" . | fromJson -}}
name: payload-processor
{{- if $facts.sockets }}
restartPolicy: Always
{{- end }}
args:
{{ include "payload-processor.args" . }}
ports:
{{- if not $facts.sockets }}
- {name: ext-proc, containerPort: {{ $facts.port }}}
{{- end }}
- {name: grpc-health, containerPort: {{ $facts.healthPort }}}
- {name: ipp-metrics, containerPort: {{ $facts.metricsPort }}}
startupProbe:
  httpGet: {path: /readyz, port: {{ $facts.metricsPort }}}
  periodSeconds: 1
  timeoutSeconds: 3
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /readyz, port: {{ $facts.metricsPort }}}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: {{ $facts.metricsPort }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{ include "payload-processor.surroundings" . }}
{{- end }}

{{- define "payload-processor.args" -}}
{{- $facts := include "payload-processor.facts" . | fromJson -}}
- --config-file
- /config/{{ $facts.configFile }}
{{- range $name, $value := $facts.flags }}
- {{ printf "--%s=%s" $name $value | quote }}
{{- end }}
{{- end }}

{{/* What a container needs to load the config and its plugins. It ends with the list of mounts. */}}
{{- define "payload-processor.surroundings" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $values := .Values.payloadProcessor }}
{{- $image := $values.image }}
{{- $tag := $image.tag | default .Chart.AppVersion | include "payload-processor.text" -}}
image: {{ print (list $image.registry $image.repository | compact | join "/") (hasPrefix "sha256:" $tag | ternary "@" ":") $tag | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- $env := dict }}
{{- if not $values.multiNamespace }}{{ $_ := set $env "NAMESPACE" .Release.Namespace }}{{ end }}
{{- $modules := empty $values.customPlugins.existingConfigMap | ternary list (list "/plugins") }}
{{- range $index, $_ := $values.customPlugins.images }}{{ $modules = append $modules (print "/plugin-images/" $index) }}{{ end }}
{{- with $modules }}{{ $_ := set $env "PYTHONPATH" (join ":" .) }}{{ end }}
{{- if $facts.tracing }}
  {{- $_ := merge $env (dict
    "OTEL_SERVICE_NAME" $values.tracing.otelServiceName
    "OTEL_TRACES_EXPORTER" "otlp"
    "OTEL_EXPORTER_OTLP_ENDPOINT" $values.tracing.otelExporterEndpoint
    "OTEL_TRACES_SAMPLER" $values.tracing.sampling.sampler
    "OTEL_TRACES_SAMPLER_ARG" (toString $values.tracing.sampling.samplerArg)
    "OTEL_RESOURCE_ATTRIBUTES" (printf "k8s.namespace.name=%s,k8s.pod.name=$(POD_NAME)" $facts.podNamespace)) }}
{{- end }}
{{- $given := list }}
{{- $entries := deepCopy ($values.env | default list) }}
{{- range $entries }}
  {{- if and (eq .name "PYTHONPATH") .value $modules }}{{ $_ := set . "value" (prepend $modules .value | join ":") }}{{ end }}
  {{- $given = append $given .name }}
  {{- $_ := unset $env .name }}
{{- end }}
env:
{{- if not (has "POD_NAME" $given) }}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- end }}
{{- with $entries }}
{{ toYaml . }}
{{- end }}
{{- range $name, $value := $env }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- with $values.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
resources: {{ toJson $values.resources }}
securityContext: {{ toJson $values.securityContext }}
volumeMounts:
- {name: payload-processor-config, mountPath: /config, readOnly: true}
- {name: payload-processor-tmp, mountPath: /tmp}
- {name: payload-processor-state, mountPath: /var/lib/payload-processor}
{{- range $index, $folder := $facts.captures.folders }}
- {name: payload-processor-captures, mountPath: {{ quote $folder }}{{ if $index }}, subPath: {{ quote $index }}{{ end }}}
{{- end }}
{{- if $facts.secret }}
- {name: payload-processor-gateway, mountPath: {{ include "payload-processor.secretFile" . | dir }}, readOnly: true}
{{- end }}
- {name: payload-processor-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- if $facts.sockets }}
- {{ include "payload-processor.socketMount" . }}
{{- end }}
{{- if $values.customPlugins.existingConfigMap }}
- {name: payload-processor-plugins, mountPath: /plugins, readOnly: true}
{{- end }}
{{- if $values.customPlugins.images }}
- {name: payload-processor-images, mountPath: /plugin-images, readOnly: true}
{{- end }}
{{- range $index, $secret := $values.secrets }}
- {name: payload-processor-secret-{{ $index }}, mountPath: /secrets/{{ $secret }}, readOnly: true}
{{- end }}
{{- with $values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Init containers that copy packages out of the plugins' images. Image volumes would need a newer Kubernetes. */}}
{{- define "payload-processor.pluginContainers" -}}
{{- $values := .Values.payloadProcessor }}
{{- range $index, $source := $values.customPlugins.images }}
- name: payload-processor-plugins-{{ $index }}
  image: {{ quote .image }}
  imagePullPolicy: {{ .pullPolicy | default $values.image.pullPolicy }}
  command: [cp]
  args: [-R, {{ print (.path | default "/plugins" | trimSuffix "/") "/." | quote }}, /plugin-images/{{ $index }}]
  terminationMessagePolicy: FallbackToLogsOnError
  resources: {{ toJson $values.resources }}
  securityContext: {{ toJson $values.securityContext }}
  volumeMounts:
  - {name: payload-processor-images, mountPath: /plugin-images}
{{- end }}
{{- end }}

{{- define "payload-processor.socketMount" -}}
{name: payload-processor-socket, mountPath: /run/payload-processor}
{{- end }}

{{- define "payload-processor.volumes" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $values := .Values.payloadProcessor -}}
- name: payload-processor-config
  configMap: {name: {{ quote $facts.configMap }}}
- name: payload-processor-tmp
  emptyDir: {sizeLimit: 64Mi}
- name: payload-processor-state
  {{- with $facts.stateClaim }}
  persistentVolumeClaim: {claimName: {{ quote . }}}
  {{- else }}
  {{- ($values.state).volume | default (dict "emptyDir" dict) | toYaml | nindent 2 }}
  {{- end }}
{{- if $facts.captures.folders }}
- name: payload-processor-captures
  {{- $values.captureVolume | default (dict "persistentVolumeClaim" (dict "claimName" $facts.captureClaim)) | toYaml | nindent 2 }}
{{- end }}
{{- with $facts.secret }}
- name: payload-processor-gateway
  secret: {secretName: {{ quote . }}, items: [{key: secret, path: secret}]}
{{- end }}
{{- /* What automounting would give, but for the processor's container alone. */}}
- name: payload-processor-account
  projected:
    sources:
    - serviceAccountToken: {path: token, expirationSeconds: 3600}
    - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
    - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- if $facts.sockets }}
- name: payload-processor-socket
  emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- end }}
{{- if $values.customPlugins.images }}
- name: payload-processor-images
  emptyDir: {}
{{- end }}
{{- with $values.customPlugins.existingConfigMap }}
- name: payload-processor-plugins
  configMap: {name: {{ quote . }}}
{{- end }}
{{- range $index, $secret := $values.secrets }}
- name: payload-processor-secret-{{ $index }}
  secret: {secretName: {{ quote $secret }}}
{{- end }}
{{- with $values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
