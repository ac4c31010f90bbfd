# Adds a key-only sshd to the stock Wazuh manager, for the blue server. See docs/servers.md.
#
# The port is published on the host's loopback only, but sshd also listens on the manager's lab networks,
# two of which Kali shares. Only the key keeps the red team out.
#
# UNTESTED: this was written from the sources of the 4.x image, and has never been built or started.
services:
  wazuh.manager:
    image: aptl-wazuh-manager-sshd:${WAZUH_VERSION:-4.12.0}
    pull_policy: build
    build:
      # Compose reads relative paths from the lab's folder, so the Dockerfile is inline.
      context: ./config/wazuh_cluster
      dockerfile_inline: |
        FROM wazuh/wazuh-manager:${WAZUH_VERSION:-4.12.0}
        RUN dnf install -y openssh-server && dnf clean all
        COPY --chmod=755 <<'SCRIPT' /etc/services.d/sshd/run
        #!/bin/sh
        set -e
        key=/var/lib/blue-sshd/host_key
        [ -f "$$key" ] || ssh-keygen -q -t ed25519 -N '' -f "$$key"
        # sshd refuses a file that belongs to the host's user, as a mounted one does.
        install -m 600 /run/blue.pub /etc/ssh/blue_authorized_keys
        exec /usr/sbin/sshd -D -e -f /dev/null -h "$$key" \
          -o AuthorizedKeysFile=/etc/ssh/blue_authorized_keys \
          -o AuthenticationMethods=publickey \
          -o PermitRootLogin=prohibit-password \
          -o AllowUsers=root \
          -o DisableForwarding=yes \
          -o UsePAM=yes \
          -o 'AcceptEnv=APTL_*' \
          -o 'Subsystem=sftp internal-sftp'
        SCRIPT
    ports:
      - 127.0.0.1:${BLUE_SSH_PORT:-2030}:22
    volumes:
      # Keeps the host key across rebuilds, because aptl-mcp refuses a host whose key has changed.
      - blue_sshd:/var/lib/blue-sshd
      - type: bind
        source: ${BLUE_SSH_KEY:-~/.ssh/aptl_lab_key}.pub
        target: /run/blue.pub
        read_only: true

volumes:
  blue_sshd:
