// Connection state: the availability of the server, its store and the stream of changes.

import { TimeoutError, getJson, probeServer, readServerEvents } from "./api.js";
import { byId } from "./dom.js";
import { formatSentence } from "./format.js";

const POLL_INTERVAL_MS = 2000;
const POLL_TIMEOUT_MS = 5000;
const RETRY_MS = 2000;
const FALLBACK_REFRESH_MS = 10_000;

let outage = null;
let feed = null;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Poll /api/about and pass each response to `onAbout`. Call `onStale` when displayed data may be out of date. */
export async function pollServer({ onAbout, onStale }) {
  setInterval(() => feed?.live || onStale(), FALLBACK_REFRESH_MS);
  for (let isFirstPoll = true; ; isFirstPoll = false) {
    const previousOutage = outage;
    try {
      if (isFirstPoll || outage || !document.hidden) onAbout(await getJson("about", {}, { timeoutMs: POLL_TIMEOUT_MS }));
      outage = null;
    } catch (error) {
      const isStoreTimeout = error instanceof TimeoutError && await probeServer();
      outage = isStoreTimeout ? "the server is running, but its store is not responding" : error.message;
    }
    renderConnectionState();
    if (Boolean(previousOutage) !== Boolean(outage)) onStale();
    await sleep(POLL_INTERVAL_MS);
  }
}

/**
 * Pass each change to `onChange`, and reconnect after a failure. Call `onStale` when the feed becomes live, and
 * `onGap` where changes were missed, with their count if it is known.
 */
export async function subscribeToChanges({ onChange, onGap, onStale }) {
  let hasBeenLive = false;
  const setFeedStatus = (status) => {
    if (status.live && !feed?.live) onStale();
    hasBeenLive ||= status.live;
    feed = status;
    renderConnectionState();
  };
  for (;;) {
    try {
      // A new connection starts at the topic's end. Within one, the server resumes at its offsets.
      let hasGap = hasBeenLive;
      for await (const [name, data] of readServerEvents("changes")) {
        if (hasGap) onGap();
        hasGap = false;
        if (name === "change") onChange(data);
        if (name === "status") setFeedStatus(data);
        if (name === "gap") onGap(data.missed);
      }
    } catch (error) {
      setFeedStatus({ live: false, reason: error.message });
    }
    if (feed?.live) setFeedStatus({ live: false, reason: "the server has stopped" });
    await sleep(RETRY_MS);
  }
}

function renderConnectionState() {
  const live = !outage && feed?.live;
  const setText = (id, text) => byId(id).textContent === text || (byId(id).textContent = text);
  setText("outage", outage ? `${formatSentence(outage)} The page will catch up by itself.` : "");
  if (!outage && !feed) return;
  setText("feed-state", live ? "Live" : outage ? "Offline" : "No feed");
  setText("feed-note", formatSentence(outage ?? feed.reason));
  byId("feed-state").className = live ? "pill live" : "pill warn";
  byId("feed").classList.toggle("open", Boolean(live));
}
