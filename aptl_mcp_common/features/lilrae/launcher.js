#!/usr/bin/env node
// Written by `aptl-mcp lilrae install`. It starts aptl-mcp in place of the lab's own server.
// `aptl-mcp lilrae uninstall PROJECT` puts the lab's own back.
const python = PYTHON;
const stopSignals = ["SIGTERM", "SIGINT", "SIGHUP"];

// An import() works whether or not package.json makes this file a module.
Promise.all([import("node:child_process"), import("node:fs")]).then(([{ spawn }, { realpathSync }]) => {
  // With this file's path in its command line, `aptl kill` finds the server too.
  const command = ["-P", "-m", "aptl_mcp_common", "lilrae", "launch", realpathSync(process.argv[1])];
  const server = spawn(python, command, { stdio: "inherit" });
  for (const signal of stopSignals) process.on(signal, () => server.kill(signal));
  server.on("error", (error) => {
    console.error(`Cannot start ${python} (${error.code}). Run \`aptl-mcp lilrae install PROJECT\` again.`);
    process.exit(1);
  });
  // The server handles these signals for as long as it holds anything, so dying of one is a clean end.
  server.on("exit", (code, signal) => process.exit(code ?? (stopSignals.includes(signal) ? 0 : 1)));
});
