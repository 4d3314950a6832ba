// Following a run or an evaluation while it lasts.

import { parse, request } from "./requests.js";

const NEWS_MILLISECONDS = 1000;

// Calls finish in any order, and other agents write in between.
function placeResults() {
  for (const result of document.querySelectorAll("[data-result-of]")) {
    document.getElementById(result.dataset.resultOf)?.after(result);
    delete result.dataset.resultOf;
  }
}

// The last item says where to ask for more. Each answer replaces it, and the final one has no such item.
async function follow(list) {
  let watching = false;
  for (let last; (last = list.querySelector(":scope > [data-news]")); ) {
    await new Promise((wake) => setTimeout(wake, NEWS_MILLISECONDS));
    try {
      const reply = await request(last.dataset.news);
      if (reply.status === 401 || reply.status === 404) break;
      if (reply.status !== 200) continue;
      const news = parse(await reply.text());
      watching = !("still" in last.dataset) && last.getBoundingClientRect().top < innerHeight;
      last.replaceWith(news);
      placeResults();
      if (watching) list.lastElementChild?.scrollIntoView({ block: "nearest" });
    } catch {
      last.firstElementChild.textContent = "Waiting for the server…";
    }
  }
  await showFinished(list.dataset.page);
  if (watching) document.getElementById("end")?.scrollIntoView();
}

// In place, since a reload would go back to where the page was first scrolled.
async function showFinished(address) {
  history.replaceState(null, "", address);
  const reply = await fetch(address).catch(() => null);
  if (!reply?.ok || reply.redirected) return location.reload();
  document.querySelector("main").replaceWith(parse(await reply.text()).querySelector("main"));
  placeResults();
}

placeResults();
const live = document.querySelector("[data-news]");
if (live) follow(live.parentElement);
