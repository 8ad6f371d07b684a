{{/* A value as a flag's text. Helm reads every number as a float, and would print a large one as 1e+08. */}}
{{- define "payload-processor.text" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else }}{{ toString . }}{{ end -}}
{{- end }}

{{/* A size as the processor takes it, such as 64Mi, in bytes. */}}
{{- define "payload-processor.bytes" -}}
{{- $size := lower . | nospace | trimSuffix "b" }}
{{- $units := dict "" 1 "k" 1000 "m" 1000000 "g" 1000000000 "t" 1000000000000 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 }}
{{- if not (regexMatch `^[0-9]+(\.[0-9]+)?([kmgt]i?)?$` $size) }}
  {{- fail (printf "%q is not a size such as 65536 or 64Mi" .) }}
{{- end }}
{{- mulf (regexFind "^[0-9.]+" $size) (get $units (regexFind "[a-z]*$" $size)) | int64 }}
{{- end }}

{{/* A duration as the processor's flags take it, such as 90 or 1m30s, in whole seconds, rounded up. */}}
{{- define "payload-processor.seconds" -}}
{{- div (include "payload-processor.milliseconds" . | add 999) 1000 }}
{{- end }}

{{- define "payload-processor.milliseconds" -}}
{{- $units := dict "" 1.0 "ms" 0.001 "s" 1.0 "m" 60.0 "h" 3600.0 "d" 86400.0 }}
{{- if not (regexMatch "^([0-9.]+|([0-9.]+(ms|s|m|h|d))+)$" (nospace .)) }}
  {{- fail (printf "%q is not a duration such as 250ms, 30s or 1m30s" .) }}
{{- end }}
{{- $total := 0.0 }}
{{- range regexFindAll "[0-9.]+[a-z]*" (nospace .) -1 }}
  {{- $total = addf $total (mulf (regexFind "^[0-9.]+" .) (get $units (regexFind "[a-z]*$" .))) }}
{{- end }}
{{- mulf $total 1000 | ceil | int }}
{{- end }}

{{/* The parts of `url`, as JSON. `what` names it in an error. */}}
{{- define "payload-processor.address" -}}
{{- $url := contains "://" .url | ternary .url (print "http://" .url) }}
{{- if not (regexMatch `^(?i)https?://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?([/?].*)?$` $url) }}
  {{- fail (printf "the URL of %s must look like http://host:port or https://host, with no password" .what) }}
{{- end }}
{{- $parts := urlParse $url }}
{{- $tls := eq $parts.scheme "https" }}
{{- dict
  "authority" $parts.host
  "host" (lower $parts.hostname)
  "port" (regexFind ":[0-9]+$" $parts.host | trimPrefix ":" | default (ternary "443" "80" $tls))
  "tls" $tls
  "isIp" (regexMatch `^[0-9.]+$|:` $parts.hostname)
  "path" (regexReplaceAll "^[^/]*//[^/?]*([^?]*).*$" $url "${1}")
  | toJson }}
{{- end }}
