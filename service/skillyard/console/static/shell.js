// Shows a command's output as it comes. The server ends the command when its request is aborted.

import { complaint, contentOf, parse, request, swap } from "./requests.js";

const MAX_LIVE_CHARACTERS = 100_000;
const form = document.querySelector("#shell");

// The name and the data of each server-sent event.
async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const [, name, data] = frame.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

function addOutput(live, html) {
  const watching = live.scrollTop + live.clientHeight >= live.scrollHeight - 4;
  live.append(parse(html));
  let excess = live.textContent.length - MAX_LIVE_CHARACTERS;
  while ((excess -= live.firstChild.textContent.length) > 0) live.firstChild.remove();
  if (watching) live.scrollTop = live.scrollHeight;
}

async function follow(entry, stopper) {
  const body = new URLSearchParams(new FormData(form));
  const reply = await request(form.action, { method: "POST", body, signal: stopper.signal });
  if (!reply.ok) return entry.append(await contentOf(reply));
  for await (const [name, data] of eventsOf(reply)) {
    if (name === "error") return entry.append(complaint(data.error.message));
    if (name === "output") addOutput(entry.querySelector("[data-live]"), data);
    else entry.replaceChildren(swap(parse(data)));
    if (name === "started") entry.querySelector("button").addEventListener("click", () => stopper.abort());
    if (name === "ended") return;
  }
  throw new Error("the server hung up");
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const [entry, stopper] = [document.createElement("div"), new AbortController()];
  form.querySelector("output").prepend(entry);
  try {
    await follow(entry, stopper);
  } catch (error) {
    if (stopper.signal.aborted) entry.querySelector("[data-when-stopped]").hidden = false;
    else entry.append(complaint(`The connection was lost, which ends a command (${error.message}).`));
  }
  entry.querySelector("[data-while-running]")?.remove();
  form.ariaBusy = null;
});

addEventListener("beforeunload", (event) => form.ariaBusy && event.preventDefault());
