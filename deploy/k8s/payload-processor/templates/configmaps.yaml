{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $files := dict "default-ipp-config.yaml" (include "payload-processor.defaultConfig" .) }}
{{- with include "payload-processor.customConfig" . }}{{ $_ := set $files "custom-ipp-config.yaml" . }}{{ end }}
{{- with include "payload-processor.modelsFile" .Values.payloadProcessor }}{{ $_ := set $files "models.json" . }}{{ end -}}
apiVersion: v1
kind: ConfigMap
{{ include "payload-processor.metadata" (list . $facts.configMap $facts.podNamespace) }}
data:
  {{- merge $files .Values.payloadProcessor.customPlugins.files | toYaml | nindent 2 }}
{{ if eq .Values.provider.name "sidecar" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "payload-processor.metadata" (list . (include "payload-processor.envoyConfigMap" .) .Release.Namespace) }}
data:
  options.json: |
    {{- include "payload-processor.envoyOptions" . | trim | nindent 4 }}
  drain.sh: |
    {{- .Files.Get "files/drain-envoy.sh" | trim | nindent 4 }}
{{- end }}
