// The official MCP client: verifies every file of every skill, runs a script, and downloads what it made.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";

const [mode, command] = process.argv.slice(2);
const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(
  new StreamableHTTPClientTransport(new URL("/mcp", process.env.OPENAI_BASE_URL), { requestInit: { headers } }),
);

const skills = new SkillsClient(client);
const verified = [];
for (const skill of (await skills.list()).skills) {
  for (const { uri } of skill.resources) {
    if ((await skills.read(skill, uri)).verified) verified.push(uri);
  }
}

const made = await client.callTool({ name: "create_container", arguments: {} });
const container_id = made._meta["skillyard/container_id"];
const ran = await client.callTool({ name: "shell", arguments: { container_id, commands: [command] } });
const artifact = ran.content.find((part) => part.type === "resource_link");
const { contents } = await client.readResource({ uri: artifact.uri });
const link = await client.callTool({ name: "get_file", arguments: { container_id, path: artifact.name } });
const downloaded = await (await fetch(link._meta["skillyard/url"])).text();

console.log(JSON.stringify({ verified, read: contents[0].text, downloaded }));
await client.close();
