// Prints the seconds that each run of a command takes through sandbox-runtime's library, after one that is not counted.
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";
import { spawn } from "node:child_process";
import { once } from "node:events";

const { allowed, command, runs } = JSON.parse(process.argv[2]);
await SandboxManager.initialize({
  network: { allowedDomains: allowed, deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: [], denyWrite: [] },
});
const times = [];
while (times.length <= runs) {
  const started = performance.now();
  const wrapped = await SandboxManager.wrapWithSandbox(command);
  const [code] = await once(spawn(wrapped, { shell: true, stdio: ["ignore", "ignore", "inherit"] }), "exit");
  if (code !== 0) throw new Error(`exit ${code}`);
  times.push((performance.now() - started) / 1000);
}
await SandboxManager.reset();
console.log(JSON.stringify(times.slice(1)));
