{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- if or $facts.inGatewayPods (and (eq .Values.provider.name "envoy-gateway") $facts.needsAuthorization) -}}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  {{- include "payload-processor.envoyProxySpec" . | nindent 2 }}
{{- end }}
{{- if $facts.inGatewayPods }}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: Backend
{{ include "payload-processor.metadata" (list . $facts.name .Release.Namespace) }}
spec:
  endpoints:
  {{- range $facts.sockets }}
  - unix: {path: {{ . }}}
  {{- end }}
{{- end }}

{{- define "payload-processor.envoyProxySpec" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $spec := dict "filterOrder" (list (dict "name" "envoy.filters.http.ext_proc" "after" "envoy.filters.http.rbac")) }}
{{- if $facts.inGatewayPods }}{{ $_ := merge $spec (include "payload-processor.gatewayPods" . | fromYaml) }}{{ end }}
{{- $given := .Values.provider.envoyGateway.envoyProxy | default dict }}
{{- $ours := $spec.filterOrder }}
{{- $_ := mergeOverwrite $spec $given }}
{{- if and $facts.needsAuthorization (not (include "payload-processor.followsAuthorization" $spec.filterOrder)) }}
  {{- $_ := set $spec "filterOrder" (concat ($spec.filterOrder | default list) $ours) }}
{{- end }}
{{- toYaml $spec }}
{{- end }}

{{/* What adds the processor to the Gateway's pods. */}}
{{- define "payload-processor.gatewayPods" -}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $values := .Values.payloadProcessor }}
{{- $containers := print (include "payload-processor.pluginContainers" .) "\n- " (include "payload-processor.container" . | indent 2 | trim) | fromYamlArray }}
{{- /* The pod is not ours, so what the chart would say of the pod is said of the container. */}}
{{- range $containers }}
  {{- $_ := merge .securityContext (pick $values.podSecurityContext "runAsUser" "runAsGroup" "seccompProfile") }}
{{- end -}}
shutdown:
  drainTimeout: {{ add $facts.drainDelay $facts.gracePeriod }}s
provider:
  type: Kubernetes
  kubernetes:
    envoyServiceAccount: {name: {{ $facts.account }}}
    {{- if .Values.podDisruptionBudget.enabled }}
    envoyPDB: {maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}}
    {{- end }}
    envoyDeployment:
      {{- if $facts.ownsVolume }}
      strategy: {type: Recreate}
      {{- end }}
      patch:
        type: StrategicMerge
        value:
          spec:
            template:
              spec:
                enableServiceLinks: false
                {{- if and (or $facts.ownsVolume $facts.captures.folders) $values.podSecurityContext.fsGroup }}
                securityContext: {{ pick $values.podSecurityContext "fsGroup" | toJson }}
                {{- end }}
                {{- with $values.imagePullSecrets }}
                imagePullSecrets: {{ toJson . }}
                {{- end }}
                initContainers: {{ toJson $containers }}
                containers:
                - name: envoy
                  volumeMounts: [{{ include "payload-processor.socketMount" . }}]
                volumes:
                {{- include "payload-processor.volumes" . | nindent 16 }}
{{- end }}
