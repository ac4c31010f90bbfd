image:
  # No image is published: build deploy/Dockerfile, and push it to your own registry.
  repository: localhost/aptl-mcp
  tag: "" # by default, the chart's appVersion
  pullSecrets: []

# At least one of these is needed.
auth:
  accessSecret: "" # a Secret with the key access.json, which `aptl-mcp access` writes
  tokenSecret: "" # a Secret with the key token, for one caller that may use every tool
  token: "" # that token given directly, with at least 32 characters

# The servers to run. A name is that of a shipped server, or any name if you give a `config`.
# Set a server to null to remove it. Each server takes these keys:
#   replicas    above 1 only for a server without shells
#   readOnly    offer only the tools that read
#   config      a config, as YAML or as JSON text
#   env         environment variables
#   envSecret   a Secret of further variables, such as passwords
#   filesSecret a Secret of keys and CA files, which appear in /etc/aptl-mcp/files
#   resources   overrides the resources below
#   chat        run the chat service instead of an MCP server, with these keys:
#     targets     the shipped servers whose tools it uses, beside any `config`. With neither, set MCP_URL in `env`,
#                 and MCP_PROTECTED_NETWORK: true if that is a plain http:// address in the cluster
#     tools       patterns, as in --tool. With targets that have shells, it can have only one replica
#     allowWrites also offer the tools that write
servers:
  red:
    replicas: 1
  wazuh:
    replicas: 2

env: {} # variables for every server, such as OTEL_EXPORTER_OTLP_ENDPOINT
allowOrigins: []
allowHosts: [] # in addition to the host names of each server's Service and Ingress
recordSessions: false # this and the limits are for MCP servers, not for the chat service
limits: {} # any of calls, rate, shells and body, as in --max-calls

# Each replica keeps its record and host keys on a volume that outlives it.
storage:
  size: 5Gi
  className: ""

resources:
  requests:
    cpu: 100m
    memory: 192Mi

# With a domain, each server is at https://NAME.DOMAIN/mcp.
ingress:
  domain: ""
  tlsSecret: ""
  className: ""
  annotations: {}
