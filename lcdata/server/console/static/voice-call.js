// One live conversation: its WebSocket, microphone and playback. The console and <lcdata-voice> both use it.

import { Captions } from "./captions.js";
import { Microphone, VoiceError } from "./microphone.js";
import { PcmPlayer } from "./pcm-player.js";

const TICK_MS = 100;
const MAX_UNSENT_SECONDS = 10; // a network that has gone closes no socket, but the microphone's audio piles up
const CLOSE_GRACE_MS = 5000;
const MESSAGE_TOO_BIG = 1009; // a WebSocket's close code
const AGENT_ENDINGS = ["hang_up", "transfer", "silence"]; // after these, the last words play out
const CODES = { unauthorized: "expired", busy: "busy", shutting_down: "busy" };

const serverError = (event) => new VoiceError(CODES[event.code] ?? "unavailable", event.error || `The server reported “${event.code}”.`);

export class VoiceCall {
  state = "connecting"; // then listening, thinking or speaking, and at last ended
  wasReady = false;
  #listeners;
  #parse;
  #captions;
  #player = new PcmPlayer(); // it has its own AudioContext, which a pause suspends
  #timer = setInterval(() => this.#tick(), TICK_MS);
  #microphone = null;
  #socket = null;
  #ready = Promise.withResolvers();
  #isPaused = false;
  #answeringRun = null; // the run that answers the caller's last words, until it ends
  #playingRun = null; // the run whose audio came last
  #lastReport = "";
  #reason = null; // why the server ended the conversation

  // Create it in a click's handler, or the browser may not let it play.
  // The listeners are onEvent(event), onCaption(caption), onState(state), onLevel(level), onError(error) and onEnd(reason),
  // and optionally onCutOff({id, text}), with what was heard of a reply that is still playing when the call ends.
  constructor(listeners, parse = JSON.parse) {
    this.#parse = parse;
    this.#listeners = listeners;
    this.#captions = new Captions(listeners.onCaption);
  }

  get hasMicrophone() {
    return this.#microphone !== null;
  }

  set muted(muted) {
    if (this.#microphone) this.#microphone.muted = muted;
  }

  // Throws a VoiceError, after which the call can go on without a microphone.
  async openMicrophone() {
    const microphone = (this.#microphone = new Microphone());
    try {
      await microphone.open(this.#sampleRate, { onFrame: (frame) => this.#sendAudio(frame), onLost: (error) => this.fail(error) });
    } catch (error) {
      this.#closeMicrophone();
      throw error;
    }
  }

  // Connects, unless it has already. Resolves once the conversation is ready or has ended. With a `config`, it talks to that draft.
  // With `explainRefusal`, the server gives its reason for refusing the socket.
  connect({ node, token, explainRefusal, ...start }) {
    if (this.#socket || this.state === "ended") return this.#ready.promise;
    const path = `../ws/voice/${encodeURIComponent(node)}${start.config ? "/draft" : ""}`;
    const url = new URL(`${path}?${new URLSearchParams({ token, ...(explainRefusal && { refusal: "event" }) })}`, import.meta.url);
    const socket = (this.#socket = new WebSocket(url.href.replace(/^http/, "ws")));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.send({ type: "start", sample_rate: this.#sampleRate, resume: true, batch: true, ...start });
    socket.onmessage = ({ data }) => (typeof data === "string" ? this.#onEvents([this.#parse(data)].flat()) : this.#onAudio(data));
    socket.onclose = ({ code }) => {
      if (this.#reason) return;
      if (code === MESSAGE_TOO_BIG) return this.fail(new VoiceError("unavailable", "That is more than the server accepts (max_body_mb)."));
      this.fail(this.wasReady ? new VoiceError("lost", "The connection was lost.") : new VoiceError("unreachable", "The conversation could not be opened."));
    };
    return this.#ready.promise;
  }

  send(message) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  // Ends the call now, whatever is playing.
  stop() {
    this.#end(this.#reason ?? "stop");
  }

  fail(error) {
    this.#end("error", error);
  }

  get #sampleRate() {
    return this.#player.context.sampleRate;
  }

  #sendAudio(frame) {
    this.#listeners.onLevel(frame.reduce((peak, sample) => Math.max(peak, sample), 0) / 32768);
    if (!this.wasReady || this.#socket.readyState !== WebSocket.OPEN) return;
    if (this.#socket.bufferedAmount < MAX_UNSENT_SECONDS * this.#sampleRate * 2) this.#socket.send(frame);
    else this.fail(new VoiceError("lost", "The connection has stalled."));
  }

  #onAudio(pcm) {
    this.#captions.schedule(Math.max(this.#player.end, this.#player.context.currentTime));
    this.#player.add(pcm, this.#sampleRate, this.#playingRun);
  }

  #onEvents(events) {
    for (const event of events) if (this.state !== "ended") this.#onEvent(event);
  }

  #onEvent(event) {
    this.#captions.advance(this.#player.context.currentTime);
    this.#captions.observe(event);
    this.#listeners.onEvent(event);
    if (this.state === "ended") return; // a listener has stopped it
    switch (event.event) {
      case "ready":
        this.wasReady = true;
        this.#ready.resolve();
        break;
      case "chunk":
        if (event.kind === "audio") this.#playingRun = event.run_id;
        return;
      case "transcript":
        if (event.final) this.#answeringRun = event.run_id;
        break;
      case "turn_completed":
        if (event.run_id === this.#answeringRun) this.#answeringRun = null;
        break;
      case "paused":
      case "resumed":
        this.#setPaused(event.event === "paused");
        break;
      case "interrupted":
        this.#reportPlayback();
        this.#player.stop();
        this.#setPaused(false);
        break;
      case "error":
        // Without `ready` or a valid token no turn can follow. The codes idle and internal come with conversation_ended.
        if (!this.wasReady || event.code === "unauthorized") this.fail(serverError(event));
        else if (event.code !== "idle" && event.code !== "internal") this.#listeners.onError(serverError(event));
        break;
      case "conversation_ended":
        this.#reason = event.reason;
        this.#closeMicrophone();
        if (event.reason === "error") this.fail(new VoiceError("unavailable", "The server met an unexpected fault."));
        else if (!AGENT_ENDINGS.includes(event.reason)) this.stop();
        break;
      default:
        return;
    }
    this.#tick();
  }

  #setPaused(isPaused) {
    this.#isPaused = isPaused;
    this.#player.context[isPaused ? "suspend" : "resume"]().catch(() => {}); // rejected if the call ends first
  }

  #tick() {
    if (this.state === "ended" || !this.wasReady) return;
    this.#captions.advance(this.#player.context.currentTime);
    this.#reportPlayback();
    const isSpeaking = this.#player.playing && !this.#isPaused;
    if (this.#reason && !isSpeaking) this.#end(this.#reason); // the goodbye has played out
    else this.#setState(isSpeaking ? "speaking" : this.#answeringRun && !this.#isPaused ? "thinking" : "listening");
  }

  // The history keeps only what has played, and the agent waits for the end of a reply before it goes on.
  #reportPlayback() {
    const [run_id, ms] = [this.#playingRun, this.#player.playedMs(this.#playingRun)];
    if (!ms || this.#lastReport === `${run_id} ${ms}`) return;
    this.#lastReport = `${run_id} ${ms}`;
    this.send({ type: "played", run_id, ms });
  }

  #reportCutOff() {
    const heard = this.#listeners.onCutOff && this.#captions.heardBy(this.#player.context.currentTime, this.#player.end);
    if (heard) this.#listeners.onCutOff(heard);
  }

  #setState(state) {
    if (state !== this.state && this.state !== "ended") this.#listeners.onState((this.state = state));
  }

  #closeMicrophone() {
    this.#microphone?.close();
    this.#microphone = null;
    this.#listeners.onLevel(0);
  }

  #end(reason, error) {
    if (this.state === "ended") return;
    this.state = "ended";
    clearInterval(this.#timer);
    this.#reportPlayback();
    if (this.#player.playing) this.#reportCutOff();
    this.#closeMicrophone();
    this.#player.stop();
    this.#player.context.close();
    if (this.#socket) {
      // The server closes the socket after `stop`. If this side closed it first, the reason could be recorded as a disconnect.
      this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.onopen = () => this.#socket.close();
      this.send({ type: "stop" });
      setTimeout(() => this.#socket.close(), CLOSE_GRACE_MS);
    }
    this.#ready.resolve();
    if (error) this.#listeners.onError(error);
    this.#listeners.onEnd(reason);
  }
}
