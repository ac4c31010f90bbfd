# Serves a red and a blue team from one process, for a lab on this machine. See docs/shared-lab.md.
name: aptl-mcp
services:
  mcp:
    image: aptl-mcp:0.1.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # --protected-network states that no token crosses a network that others can read. Clients come through the port
    # below or from the `default` network, and never over the lab's.
    command: [serve, red, wazuh, --http, "0.0.0.0:8000", --protected-network, --allow-host, "localhost,127.0.0.1,mcp", --record-sessions]
    environment:
      APTL_MCP_ACCESS_FILE: /state/access.json
      RED_SSH_HOST: ${RED_SSH_HOST:?the name or address of Kali on the lab's network}
      RED_SSH_PORT: "22"
      RED_SSH_KEY: /run/secrets/lab_key
      WAZUH_INDEXER_URL: ${WAZUH_INDEXER_URL:-https://wazuh.indexer:9200}
      WAZUH_VERSION: ${WAZUH_VERSION:-4}
      WAZUH_API_URL: ${WAZUH_API_URL:-https://wazuh.manager:55000}
      INDEXER_USERNAME:
      INDEXER_PASSWORD:
      API_USERNAME:
      API_PASSWORD:
    ports:
      # Published on loopback only, because it is plain HTTP. Put a proxy with TLS in front of it.
      - 127.0.0.1:8000:8000
    networks: [default, red, blue]
    secrets: [lab_key]
    volumes:
      - state:/state
    healthcheck: &ready
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/ready', timeout=3)"]
      interval: 15s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      net.ipv4.ip_forward: 0 # the container is on both teams' networks, and must not route between them
    restart: unless-stopped

  # These two start only with `--profile chat`.
  chat:
    profiles: [chat]
    image: aptl-mcp:0.1.0
    # It publishes no port, and only Open WebUI and the server share its network.
    command: [chat, --http, "0.0.0.0:8000", --protected-network, --allow-host, chat]
    environment:
      MCP_URL: http://mcp:8000/mcp
      MCP_PROTECTED_NETWORK: "true" # the `default` network, which no lab machine is on
      MCP_SERVER_TOKEN:
      AGENT_API_KEY:
      AGENT_MODEL_ID:
      LLM_BASE_URL:
      LLM_API_KEY:
      LLM_PROTECTED_NETWORK:
      LLM_MODEL:
      MAX_TOOL_ROUNDS:
      REQUEST_TIMEOUT_MS:
    depends_on:
      mcp: {condition: service_healthy}
    volumes:
      - chat-state:/state
    healthcheck: *ready
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  open-webui:
    profiles: [chat]
    image: ghcr.io/open-webui/open-webui:v0.12.4
    environment:
      OPENAI_API_BASE_URL: http://chat:8000/v1
      OPENAI_API_KEY: ${AGENT_API_KEY:-}
      # Names its requests for titles and tags, so that they get no tools.
      OPENAI_API_CONFIGS: '{"0":{"headers":{"X-Task":"{{TASK}}"}}}'
      ENABLE_OLLAMA_API: "false"
      OFFLINE_MODE: "true"
    depends_on:
      chat: {condition: service_healthy}
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui:/app/backend/data
    restart: unless-stopped

networks:
  red:
    external: true
    name: ${RED_NETWORK:?the Docker network that Kali is on}
  blue:
    external: true
    name: ${BLUE_NETWORK:?the Docker network that Wazuh is on}

secrets:
  lab_key:
    file: ${LAB_KEY_FILE:?a copy of the lab's private key that user 10001 can read}

volumes:
  state:
  chat-state:
  open-webui:
