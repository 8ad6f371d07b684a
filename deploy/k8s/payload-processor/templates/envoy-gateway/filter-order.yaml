{{- /*
Envoy Gateway puts ext_proc ahead of authorization, and only an EnvoyProxy that the Gateway or its class names can
change that. A Gateway that lacks one fails the install, and the admission policy refuses a later one.
*/}}
{{- $facts := include "payload-processor.facts" . | fromJson }}
{{- $settings := .Values.provider.envoyGateway }}
{{- if and (eq .Values.provider.name "envoy-gateway") $facts.needsAuthorization (not $facts.inGatewayPods) (ne (toString $settings.guardFilterOrder) "false") }}
{{- $name := .Values.inferenceGateway.name }}
{{- $danger := printf "would run the release %s/%s, which holds keys, budgets or a cache, before its authorization" .Release.Namespace .Release.Name }}
{{- $order := "spec.filterOrder: [{name: envoy.filters.http.ext_proc, after: envoy.filters.http.rbac}]" }}
{{- $safe := list $facts.name }}

{{- $gateway := dict }}
{{- if .Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/Gateway" }}
  {{- $gateway = lookup "gateway.networking.k8s.io/v1" "Gateway" .Release.Namespace $name }}
{{- end }}
{{- if $gateway }}
  {{- $class := dict }}
  {{- if .Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/GatewayClass" }}
    {{- $class = lookup "gateway.networking.k8s.io/v1" "GatewayClass" "" $gateway.spec.gatewayClassName }}
  {{- end }}
  {{- $classRef := dig "spec" "parametersRef" dict $class }}
  {{- $ownRef := merge (dict "namespace" .Release.Namespace) (dig "spec" "infrastructure" "parametersRef" dict $gateway) }}
  {{- $ref := $classRef }}
  {{- $spec := include "payload-processor.proxyNamedBy" (list . $classRef) | fromYaml }}
  {{- /* A Gateway's own EnvoyProxy replaces that of its class, unless one of the two asks for a merge. */}}
  {{- if and $ownRef.name (not $spec.mergeGateways) }}
    {{- $own := include "payload-processor.proxyNamedBy" (list . $ownRef) | fromYaml }}
    {{- if or $own.filterOrder (eq ($own.mergeType | default "Replace") "Replace") }}
      {{- $ref = $ownRef }}
      {{- $spec = $own }}
    {{- end }}
  {{- end }}
  {{- if not (include "payload-processor.followsAuthorization" $spec.filterOrder) }}
    {{- $fix := printf "create an EnvoyProxy with %s, and name it in the Gateway's spec.infrastructure.parametersRef" $order }}
    {{- if $ref.name }}{{ $fix = printf "in the EnvoyProxy %s/%s, set %s" $ref.namespace $ref.name $order }}{{ end }}
    {{- fail (printf "the Gateway %s/%s %s: %s" .Release.Namespace $name $danger $fix) }}
  {{- end }}
  {{- $safe = append $safe ($ownRef.name | default "") | uniq }}
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "payload-processor.metadata" (list . (print $facts.clusterName "-filter-order")) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [gateway.networking.k8s.io]
      apiVersions: ["*"]
      resources: [gateways]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: the-gateway
    expression: request.namespace == {{ quote .Release.Namespace }} && object.metadata.name == {{ quote $name }}
  - name: names-another-proxy
    expression: >-
      oldObject == null || oldObject.spec.?infrastructure.?parametersRef != object.spec.?infrastructure.?parametersRef
  validations:
  - expression: object.spec.?infrastructure.?parametersRef.?name.orValue("") in {{ toJson $safe }}
    message: {{ printf "this Gateway %s: name the EnvoyProxy %s in spec.infrastructure.parametersRef. To use another, give it %s and set the release's provider.envoyGateway.guardFilterOrder to false" $danger $facts.name $order | quote }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "payload-processor.metadata" (list . (print $facts.clusterName "-filter-order")) }}
spec:
  policyName: {{ $facts.clusterName }}-filter-order
  validationActions: [Deny]
{{- end }}

{{/* The spec of an EnvoyProxy, from a list of the root and a parametersRef. The chart's own may not exist yet. */}}
{{- define "payload-processor.proxyNamedBy" -}}
{{- $root := first . }}
{{- $ref := last . }}
{{- if eq (toString $ref.kind) "EnvoyProxy" }}
  {{- if and (eq $ref.name $root.Values.payloadProcessor.name) (eq (toString $ref.namespace) $root.Release.Namespace) }}
    {{- include "payload-processor.envoyProxySpec" $root }}
  {{- else }}
    {{- lookup "gateway.envoyproxy.io/v1alpha1" "EnvoyProxy" (toString $ref.namespace) $ref.name | dig "spec" dict | toYaml }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Whether a filterOrder leaves ext_proc behind rbac. Its entries apply in turn, and one that points at a filter which
the Gateway lacks does nothing, so only rbac and the router can be relied on.
*/}}
{{- define "payload-processor.followsAuthorization" -}}
{{- $follows := "" }}
{{- range . }}
  {{- $move := printf "%s %s %s" .name (empty .after | ternary "before" "after") (.after | default .before) | replace "envoy.filters.http." "" }}
  {{- if has $move (list "ext_proc after rbac" "ext_proc before router" "rbac before ext_proc") }}
    {{- $follows = "true" }}
  {{- else if regexMatch "^ext_proc |^rbac (after|before router)" $move }}
    {{- $follows = "" }}
  {{- end }}
{{- end }}
{{- $follows }}
{{- end }}
