#!/bin/sh
# Written by `aptl-mcp lilrae install`. Each `aptl lab start` runs it, and it keeps aptl-mcp's servers in place.
# `aptl-mcp lilrae uninstall PROJECT` puts the lab's own script back.
set -eu
cd "$(dirname "$0")"
for config in mcp-*/docker-lab-config.json; do
  build=${config%/*}/build
  cmp -s .aptl-mcp/launcher.js "$build/index.js" && continue
  mkdir -p "$build"
  rm -f "$build/index.js"
  cp .aptl-mcp/launcher.js "$build/index.js"
  chmod 755 "$build/index.js"
done
echo "aptl-mcp's servers are in place"
