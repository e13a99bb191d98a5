// Sign in with an official TypeScript client. Prints the page to visit, and then two calls' results,
// the second after a refresh. Usage: node sign_in.js sdk|auto URL
import { once } from "node:events";
import { createServer } from "node:http";

const [flavour, url] = process.argv.slice(2);
const old = flavour === "sdk";
const modules = old
  ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/auth.js"]
  : ["client"];
const mcp = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const listener = createServer().listen(0, "127.0.0.1");
await once(listener, "listening");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl] },
  redirectToAuthorization: (page) => console.log(page.href),
};
for (const name of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
  authProvider[`save${name}`] = (value) => void (kept[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
}

const transport = () => new mcp.StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = () =>
  new mcp.Client({ name: "test", version: "1.0.0" }, { versionNegotiation: { mode: flavour } });

const [first, visit] = [transport(), once(listener, "request")];
await client().connect(first).catch((error) => {
  if (!kept.CodeVerifier) throw error;
});
const [request, response] = await visit;
response.end("Signed in.");
const answer = new URL(request.url, redirectUrl).searchParams;
await first.finishAuth(old ? answer.get("code") : answer);

const signedIn = client();
await signedIn.connect(transport());
for (const name of ["at_the_api", "at_the_api_from_a_thread"]) {
  console.log((await signedIn.callTool({ name, arguments: {} })).content[0].text);
  kept.Tokens = { ...kept.Tokens, access_token: "expired" };
}
process.exit();
