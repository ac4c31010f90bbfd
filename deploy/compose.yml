# Serves a red and a blue team from one process, for a lab on this machine. See docs/deployment.md.
name: aptl-mcp
services:
  mcp:
    image: aptl-mcp:0.1.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, red, wazuh, --http, "0.0.0.0:8000", --allow-host, "localhost,127.0.0.1", --record-sessions]
    environment:
      APTL_MCP_ACCESS_FILE: /state/access.json
      RED_SSH_HOST: ${RED_SSH_HOST:?the name or address of Kali on the lab's network}
      RED_SSH_PORT: "22"
      RED_SSH_KEY: /run/secrets/lab_key
      WAZUH_INDEXER_URL: ${WAZUH_INDEXER_URL:-https://wazuh.indexer:9200}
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
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/ready', timeout=3)"]
      interval: 15s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      net.ipv4.ip_forward: 0 # the container is on both teams' networks, and must not route between them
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
