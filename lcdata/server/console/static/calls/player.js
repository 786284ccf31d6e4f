// Plays a call's recording, and reports its position.

import { route, token } from "../api.js";
import { failure, h, setChildren } from "../dom.js";

export class Player {
  element = h("div.player");
  #audio = h("audio", { controls: true, preload: "metadata", "aria-label": "The recording" });

  constructor(id, onTime) {
    this.id = id;
    this.#audio.ontimeupdate = this.#audio.onseeking = () => onTime(Math.round(this.#audio.currentTime * 1000), !this.#audio.paused);
    this.#audio.onerror = () => setChildren(this.element, failure(new Error("The recording cannot be played."), () => this.#load()));
    this.#load();
  }

  playFrom(ms) {
    if (this.#audio.error) this.#load();
    this.#audio.currentTime = ms / 1000;
    this.#audio.play().catch(() => {}); // a fault also comes as the error event
  }

  // Not the record's `recording_url`, which may name the public address, where this page may load nothing.
  #load() {
    this.#audio.src = route`/api/conversations/${this.id}/recording?token=${token()}`;
    setChildren(this.element, this.#audio);
  }
}
