// Read every page of each shape with an official TypeScript client, and print them as JSON.
// Usage: node pages.js sdk|legacy|auto '["command", ...]'

const [flavour, [command, ...args]] = [process.argv[2], JSON.parse(process.argv[3])];
const modules =
  flavour === "sdk" ? ["sdk/client/index.js", "sdk/client/stdio.js"] : ["client", "client/stdio"];
const [{ Client }, { StdioClientTransport }] = await Promise.all(
  modules.map((name) => import(`@modelcontextprotocol/${name}`)),
);

const client = new Client({ name: "pages", version: "1" }, { versionNegotiation: { mode: flavour } });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

// Listing makes the client check every later result against the tool's output schema.
const { tools } = await client.listTools();
const seen = {};
for (const { name } of tools.filter((tool) => tool.name.startsWith("shape_"))) {
  const pages = (seen[name] = [await client.callTool({ name, arguments: {} })]);
  for (let next; (next = JSON.parse(pages.at(-1).content.at(-1).text)._page.next); ) {
    pages.push(await client.callTool({ name: "read_result_page", arguments: next }));
  }
}
await client.close();
console.log(JSON.stringify(seen));
