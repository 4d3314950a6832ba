// The main job with the official Node SDK. Prints what it saw, as JSON.
import OpenAI from "openai";

const [baseURL, apiKey, model] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
const tools = [{ type: "shell", environment: { type: "container_auto" } }];

const first = await client.responses.create({ model, input: "Write it.", tools, store: true });
const stream = client.responses.stream({ model, input: "Read it.", tools, previous_response_id: first.id });
let streamed = "";
stream.on("response.output_text.delta", (event) => (streamed += event.delta));
const second = await stream.finalResponse();

const citation = first.output.at(-1).content[0].annotations[0];
const file = await client.containers.files.content.retrieve(citation.file_id, { container_id: citation.container_id });
console.log(JSON.stringify({ streamed, stdout: second.output[2].output[0].stdout, file: await file.text() }));
