{{/* Each helper takes a dict: root is the chart's context, and name and server are one entry of servers. */}}

{{/*
A Service's name must start with a letter and hold no dot, which a release's name need not.
The digest keeps lab.v2 apart from lab-v2.
*/}}
{{- define "aptl.name" -}}
{{- $release := .root.Release.Name }}
{{- $prefix := $release | trunc 30 | trimSuffix "-" }}
{{- if not (regexMatch "^[a-z][a-z0-9-]*$" $prefix) }}
{{- $prefix = printf "aptl-%s-%s" ($release | replace "." "-" | trunc 19) ($release | sha256sum | trunc 5) }}
{{- end }}
{{- $prefix }}-{{ .name }}
{{- end }}

{{- define "aptl.labels" -}}
app.kubernetes.io/name: aptl-mcp
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name | quote }}
{{- end }}

{{- define "aptl.config" -}}
{{ kindIs "string" .server.config | ternary .server.config (toJson .server.config) }}
{{- end }}

{{/* The names of the shipped servers that the entry runs, as a JSON list. */}}
{{- define "aptl.shipped" -}}
{{- if hasKey .server "chat" }}
{{- .server.chat.targets | default list | toJson }}
{{- else }}
{{- empty .server.config | ternary (list .name) list | toJson }}
{{- end }}
{{- end }}

{{- define "aptl.replicas" -}}
{{- $hasShells := false }}
{{- /* A server that was added to the image may have shells, so only these are known to have none. */}}
{{- $shellFree := splitList " " "casemgmt cortex history indexer knowledge network registry sbom soar threatintel wazuh" }}
{{- range include "aptl.shipped" . | mustFromJson }}
{{- $hasShells = or $hasShells (not (has . $shellFree)) }}
{{- end }}
{{- if .server.config }}
{{- $hasShells = or $hasShells (not (empty (include "aptl.config" . | mustFromJson).containers)) }}
{{- end }}
{{- $replicas := dig "replicas" 1 .server | int }}
{{- if and $hasShells (gt $replicas 1) }}
{{- fail (printf "servers.%s has shells, which live in one process, so it can have only one replica" .name) }}
{{- end }}
{{- $replicas }}
{{- end }}

{{- define "aptl.hosts" -}}
{{- $service := include "aptl.name" . }}
{{- $qualified := printf "%s.%s" $service .root.Release.Namespace }}
{{- $hosts := list $service $qualified (print $qualified ".svc") (print $qualified ".svc.cluster.local") }}
{{- with .root.Values.ingress.domain }}
{{- $hosts = append $hosts (printf "%s.%s" $.name .) }}
{{- end }}
{{- concat $hosts .root.Values.allowHosts | join "," }}
{{- end }}
