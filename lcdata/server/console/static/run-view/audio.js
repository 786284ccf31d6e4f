// A player for the audio that a run or a step links to.

import { h } from "../dom.js";

// Plays only this server's audio links. It uses only their path, since `public_url` may name another host.
export function audioPlayer(fields) {
  const path = typeof fields?.audio_url === "string" && fields.audio_url.match(/\/api\/audio\/[\w-]+\.wav$/)?.[0];
  if (!path) return null;
  const onerror = () => player.replaceWith(h("p.warning", {}, "This audio has expired, or cannot be loaded."));
  const player = h("audio", { controls: true, src: path, "aria-label": "The audio", onerror });
  return player;
}
