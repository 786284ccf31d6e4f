// Plays 16-bit PCM as it arrives, with no gaps, and knows how much of it has been heard.

export class Player {
  #queued = [];

  constructor(context = new AudioContext()) {
    this.context = context;
    this.end = 0;
  }

  // `reply` names what it belongs to.
  add(pcm, rate, reply) {
    const samples = new Int16Array(pcm);
    if (!samples.length) return;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: rate });
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    const start = this.playing ? this.end : this.context.currentTime + 0.03;
    source.connect(this.context.destination);
    source.start(start);
    this.#queued = this.#queued.filter((piece) => piece.reply === reply || piece.start + piece.seconds > this.context.currentTime);
    this.#queued.push({ source, start, reply, seconds: buffer.duration });
    this.end = start + buffer.duration;
  }

  get playing() {
    return this.end > this.context.currentTime;
  }

  heardMs(reply) {
    const heard = (piece) => Math.min(piece.seconds, Math.max(0, this.context.currentTime - piece.start));
    return Math.round(1000 * this.#queued.filter((piece) => piece.reply === reply).reduce((sum, piece) => sum + heard(piece), 0));
  }

  stop() {
    for (const { source } of this.#queued.splice(0)) source.stop();
    this.end = 0;
  }
}
