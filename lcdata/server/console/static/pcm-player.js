// Plays 16-bit PCM as it arrives, with no gaps, and tracks how much of it has played.

export class PcmPlayer {
  #queued = [];

  constructor(context = new AudioContext()) {
    this.context = context;
    this.end = 0;
  }

  // Queues `pcm` after the audio that is playing. `runId` is the run that produced it, for playedMs().
  add(pcm, rate, runId) {
    const samples = new Int16Array(pcm);
    if (!samples.length) return;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: rate });
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    const start = this.playing ? this.end : this.context.currentTime + 0.03;
    source.connect(this.context.destination);
    source.start(start);
    this.#queued = this.#queued.filter((chunk) => chunk.runId === runId || chunk.start + chunk.seconds > this.context.currentTime);
    this.#queued.push({ source, start, runId, seconds: buffer.duration });
    this.end = start + buffer.duration;
  }

  get playing() {
    return this.end > this.context.currentTime;
  }

  playedMs(runId) {
    const playedSeconds = (chunk) => Math.min(chunk.seconds, Math.max(0, this.context.currentTime - chunk.start));
    return Math.round(1000 * this.#queued.filter((chunk) => chunk.runId === runId).reduce((sum, chunk) => sum + playedSeconds(chunk), 0));
  }

  stop() {
    for (const { source } of this.#queued.splice(0)) source.stop();
    this.end = 0;
  }
}
