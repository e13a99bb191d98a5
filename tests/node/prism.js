// Prism, as a judge of requests. Each line of stdin names a description's file and holds a request.
// Each line of stdout is the verdict: an empty string, or what Prism finds wrong.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import prism from "@stoplight/prism-http";

const logger = { child: () => logger };
for (const level of ["debug", "trace", "info", "success", "warn", "error"]) logger[level] = () => {};
const config = { validateRequest: true, checkSecurity: false, mock: { dynamic: false } };
const judge = prism.createInstance(config, { logger });
const known = {};

async function operationsIn(file) {
  // The examples' options overlap, so that hardly any value is of exactly one. The tools say anyOf.
  const description = JSON.parse(readFileSync(file, "utf8").replaceAll('"oneOf": [', '"anyOf": ['));
  if (description.swagger) description.consumes ??= ["application/json"]; // or it takes no body
  const operations = await prism.getHttpOperationsFromSpec(description);
  // With no error among the responses, Prism reports a fault and does not mock one.
  return operations.map((each) => ({ ...each, responses: [{ code: "204", contents: [] }] }));
}

async function verdict({ file, method, target, headers, body }) {
  const { pathname, searchParams } = new URL(target, "http://localhost");
  const query = {};
  for (const name of searchParams.keys()) {
    const values = searchParams.getAll(name);
    query[name] = values.length > 1 ? values : values[0];
  }
  if (/json/.test(headers["content-type"])) body = JSON.parse(body);
  const request = { method, url: { path: pathname, query }, headers, body: body === "" ? null : body };
  const { left } = await judge.request(request, (known[file] ??= await operationsIn(file)))();
  return left ? JSON.stringify(left.additional ?? left.message) : "";
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await verdict(JSON.parse(line)).catch(String)));
}
