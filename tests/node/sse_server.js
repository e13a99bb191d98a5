// A server on the deprecated HTTP+SSE transport, built on the official TypeScript SDK.
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { z } from "zod";

const sessions = new Map();
const text = (value) => ({ content: [{ type: "text", text: String(value) }] });

function build() {
  const mcp = new McpServer({ name: "older", version: "1" });
  mcp.registerTool("echo", { inputSchema: { text: z.string() } }, async (given, extra) => {
    const progressToken = extra._meta?.progressToken;
    const params = { progressToken, progress: 1 };
    if (progressToken !== undefined) await extra.sendNotification({ method: "notifications/progress", params });
    return text(given.text);
  });
  mcp.registerTool("ask", {}, async () => {
    const requestedSchema = { type: "object", properties: { row: { type: "integer" } } };
    return text((await mcp.server.elicitInput({ message: "Which?", requestedSchema })).content.row);
  });
  mcp.registerTool("stall", {}, ({ signal }) => {
    console.log("stalling");
    return new Promise(() => signal.addEventListener("abort", () => console.log("cancelled")));
  });
  return mcp;
}

createServer(async (request, response) => {
  const url = new URL(request.url, "http://127.0.0.1");
  if (request.method === "GET" && url.pathname === "/sse") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return build().connect(transport);
  }
  const transport = sessions.get(url.searchParams.get("sessionId"));
  return transport ? transport.handlePostMessage(request, response) : response.writeHead(404).end();
}).listen(Number(process.argv[2]), "127.0.0.1");
