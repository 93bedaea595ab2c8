// Uses the shop through an official TypeScript client, and prints what it saw as JSON.
// Arguments: the folder with node_modules, "1" or "2" (the SDK's major version), a URL and a token.
import { createRequire } from "node:module";

const [folder, major, url, token] = process.argv.slice(2);
const load = (name) => createRequire(`${folder}/`)(`@modelcontextprotocol/${name}`);
const old = major === "1";
const { Client } = load(old ? "sdk/client/index.js" : "client");
const { StreamableHTTPClientTransport } = load(old ? "sdk/client/streamableHttp.js" : "client");

const client = new Client(
  { name: "shop-test", version: "1" },
  { capabilities: { elicitation: {} }, versionNegotiation: { mode: "auto" } },
);
const asked = [];
client.setRequestHandler(
  old ? load("sdk/types.js").ElicitRequestSchema : "elicitation/create",
  async (request) => {
    asked.push(request.params.message);
    return { action: "accept", content: { confirm: true } };
  },
);
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);

const call = (name, values) => client.callTool({ name, arguments: values });
const seen = {
  version: transport.protocolVersion,
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  own: await call("get_order_status", { order_id: "ORD-10042" }),
  other: await call("get_order_status", { order_id: "ORD-10099" }),
  found: await call("advanced_search", { query: "" }),
  refund: await call("issue_refund", { order_id: "DH-104233", amount: 450000, reason: "late" }),
  moved: await call("change_address", { order_id: "ORD-10042", address: "12 Lê Lợi, Huế" }),
  asked,
};
await client.close();
console.log(JSON.stringify(seen));
