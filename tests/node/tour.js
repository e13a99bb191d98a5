// Tour the two examples with an official TypeScript client, and print what it saw as JSON.
// Usage: node tour.js sdk|legacy|auto '{"desk": TARGET, "weather": TARGET}'
// "sdk" is the 1.x package. The others are the 2.x package, in that negotiation mode.

const [flavour, targets] = [process.argv[2], JSON.parse(process.argv[3])];
const old = flavour === "sdk";
const modules = old
  ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js", "sdk/types.js"]
  : ["client", "client/stdio"];
const mcp = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const seen = { questions: [], progress: [], "escalations after no, then yes": [] };
const answers = [{ action: "decline" }, { action: "accept", content: { confirm: true } }];
const update = Promise.withResolvers();

async function connect(target) {
  const client = new mcp.Client(
    { name: "tour", version: "1.0.0" },
    { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: flavour } },
  );
  client.setRequestHandler(old ? mcp.ElicitRequestSchema : "elicitation/create", ({ params }) => {
    seen.questions.push(params.message);
    return answers.shift();
  });
  client.setNotificationHandler(
    old ? mcp.ResourceUpdatedNotificationSchema : "notifications/resources/updated",
    ({ params }) => update.resolve(params.uri),
  );
  await client.connect(
    typeof target === "string"
      ? new mcp.StreamableHTTPClientTransport(new URL(target))
      : new mcp.StdioClientTransport(target),
  );
  return client;
}

const desk = await connect(targets.desk);
const call = async (name, args) =>
  (await desk.callTool({ name, arguments: args })).structuredContent;
const ticket = async (id) =>
  JSON.parse((await desk.readResource({ uri: `support://tickets/${id}` })).contents[0].text);
const sorted = (items, key) => items.map((item) => item[key]).sort();

const revision = old ? null : desk.getNegotiatedProtocolVersion();
seen.server = desk.getServerVersion().name;
// Listing also makes the client check every later result against the tool's output schema.
seen.tools = sorted((await desk.listTools()).tools, "name");
seen.resources = sorted((await desk.listResources()).resources, "uri");
seen.templates = sorted((await desk.listResourceTemplates()).resourceTemplates, "uriTemplate");

seen.found = (await call("find_tickets", { filter: { priority: "high" } })).tickets.map((t) => t.id);
const refused = await desk.callTool({ name: "find_tickets", arguments: { limit: "many" } });
seen["bad argument is a tool error"] = refused.isError;

const prompt = await desk.getPrompt({ name: "triage_ticket", arguments: { ticket_id: "1" } });
seen.prompt = prompt.messages.map((message) => message.content.type);
const offered = await desk.complete({
  ref: { type: "ref/prompt", name: "triage_ticket" },
  argument: { name: "ticket_id", value: "5" },
});
seen.completions = offered.completion.values;

const uri = "support://tickets/1";
await (flavour === "auto"
  ? desk.listen({ resourceSubscriptions: [uri] })
  : desk.subscribeResource({ uri }));
const reply = { ticket_id: 1, body: "We are on it.", idempotency_key: "k" };
await call("reply_to_ticket", reply);
await call("reply_to_ticket", reply);
seen.update = await update.promise;
seen["replies after a retry"] = (await ticket(1)).replies.map((each) => each.body);

for (let round = 0; round < 2; round++) {
  await call("escalate_ticket", { ticket_id: 2 });
  seen["escalations after no, then yes"].push((await ticket(2)).escalations);
}

const { draft_id } = await call("start_draft", { ticket_id: 6, text: "Hello." });
await call("extend_draft", { draft_id, text: "It is mended." });
seen.draft = (await call("send_draft", { draft_id, idempotency_key: "d" })).body;

const options = { onprogress: ({ progress }) => seen.progress.push(progress) };
const request = { name: "review_backlog", arguments: {} };
const review = await (old
  ? desk.callTool(request, undefined, options)
  : desk.callTool(request, options));
seen.review = review.structuredContent;
await desk.close();

const weather = await connect(targets.weather);
const place = { latitude: 38.8894, longitude: -77.0352 };
seen.forecast = (await weather.callTool({ name: "get_forecast", arguments: place })).content[0].text;
const failed = await weather.callTool({ name: "get_alerts", arguments: { state: "TX" } });
seen["failure of the service is a tool error"] = failed.isError;
await weather.close();

console.log(JSON.stringify({ revision, seen }));
