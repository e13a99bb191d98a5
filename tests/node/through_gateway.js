// Make calls with an official TypeScript client, and print what it saw as JSON.
// Usage: node through_gateway.js sdk|auto URL '[[name, arguments], ...]'
// The user says no to the first question, and yes to the rest.

const [flavour, url, calls] = process.argv.slice(2);
const old = flavour === "sdk";
const modules = old ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/types.js"] : ["client"];
const loaded = await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)));
const mcp = Object.assign({}, ...loaded);

const seen = { questions: [], results: [] };
const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: flavour } };
const client = new mcp.Client({ name: "caller", version: "1.0.0" }, options);
client.setRequestHandler(old ? mcp.ElicitRequestSchema : "elicitation/create", ({ params }) =>
  seen.questions.push(params.message) > 1 ? { action: "accept", content: { confirm: true } } : { action: "decline" },
);
await client.connect(new mcp.StreamableHTTPClientTransport(new URL(url)));
await client.listTools(); // so that results are checked against their schemas
for (const [name, args] of JSON.parse(calls)) {
  const result = await client.callTool({ name, arguments: args }).catch((error) => ({ isError: true, content: [{ text: error.message }] }));
  seen.results.push([result.content[0].text, Boolean(result.isError)]);
}
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
await client.close();
console.log(JSON.stringify(seen));
