// One live conversation: its WebSocket, microphone capture and playback.

import { route, token } from "./api.js";
import { PcmPlayer } from "./pcm-player.js";

export class VoiceSession {
  #runId = null; // the run whose audio came last
  #reportedMs = 0;

  constructor(node, env, { onEvent, onLevel, onEnd }) {
    this.player = new PcmPlayer();
    this.onLevel = onLevel;
    const scheme = location.protocol === "https:" ? "wss" : "ws";
    const socket = (this.socket = new WebSocket(`${scheme}://${location.host}${route`/ws/voice/${node}?token=${token()}`}`));
    const rate = this.player.context.sampleRate;
    const timer = setInterval(() => this.#reportPlayback(), 200);
    socket.binaryType = "arraybuffer";
    this.opened = new Promise((resolve, reject) => {
      socket.onerror = () => reject(new Error("The conversation could not be opened."));
      socket.onopen = () => resolve(this.send({ type: "start", sample_rate: rate, env }));
    });
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return this.player.add(data, rate, this.#runId);
      const event = JSON.parse(data);
      if (event.kind === "audio") this.#runId = event.run_id;
      if (event.event === "interrupted") {
        this.#reportPlayback();
        this.player.stop();
      }
      onEvent(event);
    };
    socket.onclose = () => {
      clearInterval(timer);
      this.microphone?.getTracks().forEach((track) => track.stop());
      this.player.context.close();
      onEnd();
    };
  }

  get open() {
    return this.socket.readyState === WebSocket.OPEN;
  }

  send(message) {
    if (this.open) this.socket.send(JSON.stringify(message));
  }

  async startMicrophone() {
    if (!navigator.mediaDevices) throw new Error("A browser gives the microphone only to localhost, or over HTTPS.");
    const { context } = this.player;
    await context.audioWorklet.addModule("/console/microphone-worklet.js");
    const audio = { echoCancellation: true, noiseSuppression: true, channelCount: 1 };
    this.microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
      throw new Error(`The microphone cannot be used (${error.message}). You can still type.`);
    });
    if (!this.open) return this.microphone.getTracks().forEach((track) => track.stop());
    const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0 });
    capture.port.onmessage = ({ data }) => {
      if (this.open) this.socket.send(data);
      this.onLevel(data.reduce((peak, sample) => Math.max(peak, sample), 0) / 32768);
    };
    (this.source = context.createMediaStreamSource(this.microphone)).connect(capture);
  }

  // Tells the server how much of the reply has played, because history keeps only that part.
  #reportPlayback() {
    const ms = this.player.playedMs(this.#runId);
    if (ms && ms !== this.#reportedMs) this.send({ type: "played", run_id: this.#runId, ms: (this.#reportedMs = ms) });
  }
}
