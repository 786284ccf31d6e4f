// Turns a conversation's events into captions: {id, speaker, text, interrupted}. A caption with a known id replaces the old one.

export class Captions {
  #onCaption;
  #utterances = 0;
  #hasPartial = false;
  #lastSentence = "";
  #unsent = null; // the sentence whose audio comes next
  #queued = []; // sentences that wait for their audio to play
  #reply = {};
  #sentence = null; // the one that was shown last

  constructor(onCaption) {
    this.#onCaption = onCaption;
  }

  observe(event) {
    if (event.event === "transcript") this.#showCaller(event.text, event.final);
    else if (event.event === "resumed" || event.event === "listening") this.#showCaller("", true); // the sound was no turn
    else if (event.event === "interrupted") this.#cutShort(event);
    else if (event.kind === "audio" && event.text) {
      const key = JSON.stringify([event.run_id, event.path, event.text_end, event.text]); // a sentence has many chunks
      if (key !== this.#lastSentence) this.#unsent = { id: event.run_id, text: event.text.trim() };
      this.#lastSentence = key;
    }
  }

  // Notes that audio has been queued to play at `time`.
  schedule(time) {
    if (this.#unsent) this.#queued.push({ ...this.#unsent, time });
    this.#unsent = null;
  }

  // Shows the sentences that have begun by `time`. Audio arrives much faster than it plays.
  advance(time) {
    while (this.#queued[0]?.time <= time) {
      const { id, text } = (this.#sentence = this.#queued.shift());
      this.#showAgent(id, id === this.#reply.id ? `${this.#reply.text} ${text}` : text, false);
    }
  }

  // Returns the reply's id, and the words of it that have played by `time`, or null. The queued audio lasts until `end`.
  heardBy(time, end) {
    this.advance(time);
    if (!this.#sentence || this.#sentence.id !== this.#reply.id || this.#reply.interrupted) return null;
    const { id, text, time: start } = this.#sentence;
    const words = text.split(" ");
    const share = (time - start) / ((this.#queued[0]?.time ?? end) - start);
    const earlier = this.#reply.text.slice(0, -text.length);
    return { id, text: earlier + words.slice(0, Math.ceil(share * words.length)).join(" ") };
  }

  // A public token gets no `heard`, so its caption keeps the whole sentence that was playing.
  #cutShort({ run_id, heard }) {
    [this.#queued, this.#unsent] = [[], null];
    this.#showAgent(run_id, heard ?? (run_id === this.#reply.id ? this.#reply.text : ""), true);
  }

  #showAgent(id, text, interrupted) {
    this.#onCaption((this.#reply = { id, speaker: "agent", text, interrupted }));
  }

  #showCaller(text, final) {
    if (text || this.#hasPartial) this.#onCaption({ id: `caller-${this.#utterances}`, speaker: "caller", text, interrupted: false });
    this.#hasPartial = !final;
    if (final) this.#utterances++;
  }
}
