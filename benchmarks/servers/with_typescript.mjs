// The same server on the TypeScript SDK v2. The SDK builds a server for each HTTP request, so
// schemas and handlers are made once, out here, as its guide advises.
import { McpServer, ResourceTemplate } from "@modelcontextprotocol/server";
import * as z from "zod/v4";

const { BENCH_FEATURE: feature, BENCH_PORT: port, BENCH_SIZE: size, BENCH_WORKERS: workers } = process.env;
const MAX_MESSAGE = 16 * 1024 * 1024;

const status = z.enum(["open", "pending", "closed"]);
const strings = z.array(z.string());
const Ticket = z.object({ id: z.int(), title: z.string(), status, score: z.number(), tags: strings });
const Customer = z.object({ name: z.string(), email: z.string(), active: z.boolean() });
const Comment = z.object({ author: z.string(), body: z.string() });
const TICKETS = Array.from({ length: 200 }, (_, id) => (
  { id, title: `Ticket ${id}`, status: "open", score: id + 0.5, tags: ["billing", "email"] }
));
const CUSTOMER = { name: "Example Ltd", email: "desk@example.com", active: true };

const tools = [];
const templates = [];
const text = (value) => ({ content: [{ type: "text", text: value }] });

// Results take the shape that the Python servers give them: a string is sent once, and any other
// value as text and as checked structured content, wrapped unless it is an object.
function tool(name, description, input, output, run) {
  const config = { description, inputSchema: z.strictObject(input) };
  if (!output) return tools.push([name, config, async (args, ctx) => text(await run(args, ctx))]);
  const bare = output instanceof z.ZodObject || output instanceof z.ZodRecord;
  config.outputSchema = bare ? output : z.object({ result: output });
  tools.push([name, config, async (args, ctx) => {
    const result = await run(args, ctx);
    return { ...text(JSON.stringify(result)), structuredContent: bare ? result : { result } };
  }]);
}

function template(name, uri, description, read) {
  templates.push([name, new ResourceTemplate(uri, { list: undefined }), { description },
    async ({ href }, values) => ({ contents: [{ uri: href, mimeType: "text/plain", text: read(values) }] })]);
}

function catalogue() {
  const ticket_id = z.int();
  tool("add", "Add two numbers.", { a: z.int(), b: z.int() }, z.int(), async ({ a, b }) => a + b);
  tool("add_sync", "Add two numbers in a plain function.", { a: z.int(), b: z.int() }, z.int(), ({ a, b }) => a + b);
  tool("list_tickets", "List the newest tickets.", { limit: z.int().default(20) }, z.array(Ticket),
    ({ limit }) => TICKETS.slice(0, limit));
  tool("search_tickets", "Find tickets by the words in their title.", {
    query: z.string().describe("The words to look for."),
    status: status.optional().describe("Only tickets in this state."),
    limit: z.int().default(20).describe("The most tickets to return."),
  }, z.array(Ticket), ({ query, status, limit }) =>
    TICKETS.filter((t) => t.title.includes(query) && (!status || status === t.status)).slice(0, limit));
  tool("get_ticket", "Fetch one ticket.", { ticket_id }, Ticket, (args) => TICKETS[args.ticket_id]);
  tool("create_ticket", "Open a ticket.", {
    title: z.string().describe("One line that says what is wrong."),
    tags: strings.describe("Labels used for routing."),
    score: z.number().default(0.5).describe("How urgent it is."),
  }, Ticket, (args) => ({ id: TICKETS.length, status: "open", ...args }));
  tool("set_status", "Move a ticket to another state.", { ticket_id, status }, null,
    (args) => `${args.ticket_id} is ${args.status}`);
  tool("assign_ticket", "Give a ticket to an agent.", { ticket_id, agent: z.string(), notify: z.boolean().default(true) },
    z.boolean(), ({ notify }) => notify);
  tool("merge_tickets", "Fold duplicates into one ticket.", { target: z.int(), sources: z.array(z.int()) }, z.int(),
    ({ sources }) => sources.length);
  tool("tag_ticket", "Add labels to a ticket.", { ticket_id, tags: strings }, strings,
    (args) => [...TICKETS[args.ticket_id].tags, ...args.tags]);
  tool("snooze_ticket", "Hide a ticket until a given day.", { ticket_id, until: z.iso.date() }, null,
    (args) => `${args.ticket_id} sleeps until ${args.until}`);
  tool("add_comment", "Add a comment to a ticket.", { ticket_id, comment: Comment }, Comment, ({ comment }) => comment);
  tool("list_comments", "List the comments on a ticket.", { ticket_id, offset: z.int().default(0) }, z.array(Comment), () => []);
  tool("get_customer", "Fetch one customer.", { email: z.string() }, Customer, () => CUSTOMER);
  tool("save_customer", "Create or replace a customer.", { customer: Customer }, Customer, ({ customer }) => customer);
  tool("find_customers", "Find customers by name.", {
    name: z.string().describe("Any part of the name."),
    active: z.boolean().default(true).describe("Leave out closed accounts."),
  }, z.array(Customer), () => [CUSTOMER]);
  tool("count_tickets", "Count the tickets opened in a period.", { since: z.iso.date(), until: z.iso.date().optional() },
    z.int(), () => TICKETS.length);
  tool("count_by_tag", "Count tickets under each label.", { status: status.default("open") }, z.record(z.string(), z.int()),
    () => ({ billing: TICKETS.length }));
  tool("mean_score", "Average the urgency of some tickets.", { ticket_ids: z.array(z.int()) }, z.number(),
    ({ ticket_ids }) => ticket_ids.reduce((sum, n) => sum + TICKETS[n].score, 0) / ticket_ids.length);
  tool("render_reply", "Fill in a saved reply.", { template: z.string(), values: z.record(z.string(), z.string()) }, null,
    ({ template, values }) => template.replace(/{(\w+)}/g, (_, name) => values[name]));
  tool("export_tickets", "Name the file that an export goes to.", { kind: z.enum(["csv", "json"]), columns: strings.optional() },
    null, ({ kind }) => `tickets.${kind}`);
  tool("refund", "Refund an order.", {
    order: z.string().describe("The order's reference."),
    amount: z.number().describe("How much, in the order's currency."),
    reason: z.string().optional().describe("Shown to the customer."),
  }, z.boolean(), ({ amount }) => amount > 0);
  tool("list_queues", "List the queues that tickets are routed to.", {}, strings, () => ["billing", "email"]);
  template("ticket_title", "tickets://{ticket_id}", "The title of one ticket.", (values) => TICKETS[values.ticket_id].title);
}

function wide() {
  tool("count_up", "Report progress at each step.", { steps: z.int() }, z.int(), async ({ steps }, { mcpReq }) => {
    for (let progress = 1; progress <= steps; progress++) {
      const params = { progressToken: mcpReq._meta.progressToken, progress, total: steps };
      await mcpReq.notify({ method: "notifications/progress", params });
    }
    return steps;
  });
  tool("take_text", "Count the characters of a text.", { text: z.string() }, z.int(), ({ text }) => text.length);
  const repeated = {};
  tool("give_text", "Repeat a line.", { line: z.string(), times: z.int() }, null,
    ({ line, times }) => (repeated[times + line] ??= line.repeat(times)));
}

function numbered() {
  for (let n = 0; n < size; n++) {
    const key = `key_${n}`;
    tool(`tool_${n}`, "Look up one of many things.", { [key]: z.int(), limit: z.int().default(10) }, z.int(),
      (args) => args[key] + args.limit);
    template(`item_${n}`, `items://kind${n}/{${key}}`, "One of many things.", (values) => `Item ${values[key]}`);
  }
}

if (feature === "scale") numbered();
else catalogue();
if (feature === "wide" || feature === "streaming") wide();

const triage = [
  "triage",
  { description: "Ask for a ticket to be classified.", argsSchema: z.object({ ticket_id: z.coerce.number().int() }) },
  ({ ticket_id }) => ({ messages: [{ role: "user", content: { type: "text", text: `Classify ticket ${ticket_id}.` } }] }),
];

function build() {
  const server = new McpServer({ name: "bench", version: "1.0.0" });
  for (const entry of tools) server.registerTool(...entry);
  for (const entry of templates) server.registerResource(...entry);
  server.registerPrompt(...triage);
  return server;
}

async function serveHttp() {
  const { default: cluster } = await import("node:cluster");
  if (workers > 1 && cluster.isPrimary) {
    for (let n = 0; n < workers; n++) cluster.fork();
    return;
  }
  const { createServer } = await import("node:http");
  const { createMcpHandler } = await import("@modelcontextprotocol/server");
  const node = await import("@modelcontextprotocol/node");
  const limit = { maxRequestBodySize: MAX_MESSAGE };
  const handle = node.toNodeHandler(createMcpHandler(build, limit), limit);
  const guards = [node.localhostHostValidation(), node.localhostOriginValidation()];
  createServer((request, response) => {
    if (guards.every((guard) => guard(request, response))) handle(request, response);
  }).listen(Number(port), "127.0.0.1");
}

async function serveStdio() {
  const stdio = await import("@modelcontextprotocol/server/stdio");
  const transport = new stdio.StdioServerTransport(process.stdin, process.stdout, { maxBufferSize: MAX_MESSAGE });
  stdio.serveStdio(build, { transport });
}

await (port ? serveHttp() : serveStdio());
