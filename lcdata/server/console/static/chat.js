// A conversation's messages and controls, by voice or by text. The Talk page and the builder both use it.

import { get, route, token } from "./api.js";
import { END_REASONS } from "./calls/words.js";
import { onReachabilityChange } from "./connection.js";
import { $, appendMessage, h, onSubmit, setChildren } from "./dom.js";
import { inputForm } from "./input-form.js";
import { parseJson } from "./json.js";
import { env } from "./shell.js";
import { VoiceCall } from "./voice-call.js";

const TEXT_VOICE = "default:text"; // the step that gives a greeting or an apology in a conversation without speech
const SPEECH_STEPS = ["tts", "say"]; // the steps that a conversation adds to speak a reply, and a greeting or an apology
const TURN_INPUTS = ["message", "history", "audio_url"]; // each turn fills these in
const NEW_CONVERSATION = "A new conversation begins. The agent does not remember what is above.";
const STATES = { connecting: "Connecting", listening: "Listening", thinking: "Thinking", speaking: "Answering" };

export class Chat {
  #options;
  #call = null;
  #request = null; // what the call connects with
  #greeted = null; // resolves once the agent first waits for the caller, or the call ends
  #conversationId = null;
  #ending = null; // why this page ended the call, unless the caller asked it to
  #values = {}; // the input that calls begin with
  #begin = null; // repeats the action that began the last call
  #isSending = false;
  #isServerReachable = true;
  #bubbles = new Map(); // by the caption's id, which for a reply is its run's
  #spokenRuns = new Set();

  #log = h("div.chat.card", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  #start = h("button.primary", { onclick: () => this.#toggleMicrophone() });
  #end = h("button", { onclick: () => this.#endByButton() }, "End");
  #interrupt = h("button", { onclick: () => this.#call.send({ type: "interrupt" }) }, "Interrupt");
  #changeInput = h("button", { onclick: () => this.#askForInput(null) }, "Change the input");
  #inputCard = h("section.call-input.card.stack", { "aria-label": "The call's input", hidden: true });
  #thinking = h("p.thinking.muted", { "aria-hidden": "true" }, "Thinking…"); // `#state` announces it
  #level = h("meter", { "aria-label": "Microphone level", value: 0 });
  #state = h("span.muted", { role: "status" });
  #input = h("input", { name: "text", placeholder: "Or type a turn", "aria-label": "A typed turn", autocomplete: "off" });

  // Appends its elements to `container`. The options are:
  //   intro: the element that an empty log shows
  //   request(isSpoken): returns the node and the keys of `start` for a new call, or throws to prevent it
  //   fields(): returns the inputs that the node declares
  //   footer(event): returns what goes under the reply that this turn_completed ends
  //   onError(error), and optionally onEvent(event) and onChange(isInCall)
  constructor(container, options) {
    this.#options = options;
    const form = h("form.row.tight", {}, this.#input, h("button", {}, "Send"));
    onSubmit(form, ({ text }) => this.#send(text));
    this.#input.addEventListener("input", () => this.#input.setCustomValidity(""));
    const controls = h("div.row", {}, this.#start, this.#end, this.#interrupt, this.#changeInput, this.#level, this.#state);
    container.append(this.#log, this.#inputCard, controls, form);
    $("#env").addEventListener("change", () => this.#endIfOutdated());
    for (const name of ["lcdata-token", "storage"]) addEventListener(name, () => this.#endIfOutdated());
    onReachabilityChange((isReachable) => {
      this.#isServerReachable = isReachable;
      this.#drawControls();
    });
    this.clear();
  }

  focus() {
    this.#input.focus();
  }

  // Ends any call, empties the log, and forgets the input.
  clear(intro = this.#options.intro) {
    this.#call?.stop();
    this.#values = {};
    this.#inputCard.hidden = true;
    setChildren(this.#log, intro);
    this.#drawControls();
  }

  // Begins a new conversation in an empty log, by voice if this one has the microphone.
  async restart() {
    const isSpoken = Boolean(this.#call?.hasMicrophone);
    const values = this.#values;
    this.clear();
    this.#values = values;
    this.#begin = () => this.#currentCall(false).connect(this.#request);
    await (isSpoken ? this.#toggleMicrophone() : this.#begin());
  }

  showNote(text, kind = "") {
    $(".empty", this.#log)?.remove();
    this.#log.append(h(`p.note.${kind}`, {}, text));
    this.#scroll();
  }

  get #isWritten() {
    return this.#call !== null && this.#request.speak === false;
  }

  #currentCall(isSpoken) {
    if (this.#call) return this.#call;
    this.#request = { token: token(), env: env(), input: this.#values, explainRefusal: true, ...this.#options.request(isSpoken) };
    this.#greeted = Promise.withResolvers();
    this.#call = new VoiceCall({
      onEvent: (event) => this.#onEvent(event),
      onCaption: (caption) => this.#showCaption(caption),
      onState: () => this.#drawControls(),
      onLevel: (level) => (this.#level.value = level),
      onCutOff: ({ id, text }) => setChildren(this.#bubbleFor(id).text, text, h("em", {}, " — cut off")),
      onError: this.#options.onError,
      onEnd: (reason) => this.#onEnd(reason),
    }, parseJson);
    this.#inputCard.hidden = true;
    this.#drawControls();
    return this.#call;
  }

  async #toggleMicrophone() {
    if (this.#call?.hasMicrophone) return this.#call.stop();
    if (this.#isWritten) this.#call.stop(); // it has no voice to answer with
    this.#begin = () => this.#toggleMicrophone();
    const call = this.#currentCall(true);
    const opening = call.openMicrophone();
    this.#drawControls();
    try {
      await opening;
      await call.connect(this.#request);
    } catch (error) {
      if (!call.wasReady) call.stop();
      this.#options.onError(new Error(`${error.message} You can still type.`));
    }
    this.#drawControls();
  }

  async #send(text) {
    if (this.#isSending) return;
    if (!text.trim()) return this.#refuseBlankTurn();
    this.#begin = () => this.#send(this.#input.value);
    const call = this.#currentCall(false);
    this.#isSending = true;
    try {
      await call.connect(this.#request);
      if (this.#isWritten) await this.#greeted.promise; // a turn would interrupt the greeting
    } finally {
      this.#isSending = false;
    }
    if (call.state === "ended") return;
    call.send({ type: "text", text });
    if (this.#input.value === text) this.#input.value = "";
  }

  #refuseBlankTurn() {
    this.#input.setCustomValidity("Type something to send.");
    this.#input.reportValidity();
  }

  // A call keeps the token and the environment that it began with.
  #endIfOutdated() {
    if (!this.#call || (this.#request.token === token() && this.#request.env === env())) return;
    this.#ending = `The call ended because you ${this.#request.token === token() ? "changed the environment" : "signed in again"}`;
    this.#call.stop();
  }

  // Shows a form for the inputs that no turn fills in, if there are any. `then` is called once it is submitted.
  #askForInput(then) {
    const fields = Object.entries(this.#options.fields()).filter(([name]) => !TURN_INPUTS.includes(name));
    if (!fields.length) return;
    const useInput = (values) => {
      this.#values = values;
      this.#inputCard.hidden = true;
      this.#drawControls();
      this.focus();
      return then?.();
    };
    const form = inputForm(Object.fromEntries(fields), then ? "Start the call" : "Use it", useInput, { values: this.#values });
    setChildren(this.#inputCard, h("h2", {}, "The call's input"), form).hidden = false;
    $("input, select, textarea", form).focus();
  }

  #endByButton() {
    this.#call.stop();
    this.#start.focus();
  }

  #onEnd(reason) {
    if (this.#call.wasReady) {
      const [, sentence = "The call ended"] = END_REASONS[reason] ?? [];
      this.showNote(this.#ending ?? (reason === "stop" ? "You ended the call" : sentence), "ending");
      this.#log.append(h("a.record", { href: route`/calls?call=${this.#conversationId}`, target: "_blank" }, "See this call's record"));
      this.#scroll();
    }
    this.#call = this.#ending = null;
    this.#greeted.resolve();
    this.#bubbles.clear();
    this.#spokenRuns.clear();
    this.#drawControls();
  }

  #onEvent(event) {
    this.#options.onEvent?.(event);
    switch (event.event) {
      case "ready":
        return this.#onReady(event);
      case "error":
        return !this.#call.wasReady && event.code === "input" && event.error.includes('input "') && this.#askForInput(this.#begin);
      case "listening":
        return this.#greeted.resolve();
      case "handed_off":
        return this.showNote(`Handed off to ${event.node}`);
      case "transfer":
        return this.showNote(`Transfer to ${event.to}`);
      case "chunk":
        return event.kind === "audio" && this.#spokenRuns.add(event.run_id);
      case "step_completed":
        return event.node === TEXT_VOICE && this.#showWritten(event.run_id, event.output?.text);
      case "run_completed":
        return this.#showWritten(event.run_id, event.output?.response);
      case "turn_completed":
        return this.#finishReply(event);
    }
  }

  #onReady({ conversation_id }) {
    this.#conversationId = conversation_id;
    if ($(".bubble", this.#log)) this.#log.append(h("p.new-conversation", {}, NEW_CONVERSATION));
    this.#scroll();
  }

  #bubbleFor(id, sender = "theirs") {
    if (!this.#bubbles.has(id)) {
      const [text, fault, footer] = [h("p"), h("span.fault"), h("div.stages")];
      const element = appendMessage(this.#log, sender, text, fault, sender === "theirs" && footer);
      this.#bubbles.set(id, { text, fault, footer, element });
    }
    return this.#bubbles.get(id);
  }

  #showCaption({ id, speaker, text, interrupted }) {
    const bubble = this.#bubbleFor(id, speaker === "caller" ? "mine" : "theirs");
    setChildren(bubble.text, text, interrupted && h("em", {}, " — interrupted"));
    if (!text && !interrupted) bubble.element.remove();
    this.#scroll();
  }

  #showWritten(runId, text) {
    if (typeof text !== "string" || !text || this.#spokenRuns.has(runId)) return;
    const paragraph = this.#bubbleFor(runId).text;
    paragraph.append(paragraph.hasChildNodes() ? `\n${text}` : text);
  }

  #finishReply(event) {
    const id = event.run_id;
    if (event.status === "failed") setChildren(this.#bubbleFor(id).fault, event.error);
    if (event.status === "failed" && !this.#isWritten) this.#showUnspoken(id, this.#bubbleFor(id));
    if (this.#spokenRuns.delete(id) || this.#bubbles.has(id)) setChildren(this.#bubbleFor(id).footer, this.#options.footer(event));
    this.#scroll();
  }

  // If only the speech failed, the run's record has the answer.
  async #showUnspoken(runId, bubble) {
    const { steps } = await get(route`/api/runs/${runId}`);
    const topSteps = steps.filter(({ path }) => !path.includes("/"));
    const speech = topSteps.find(({ path }) => SPEECH_STEPS.includes(path));
    const answer = topSteps.findLast(({ output }) => output?.response)?.output.response ?? speech?.input?.text;
    if (typeof answer !== "string") return;
    bubble.fault.before(h("p.unspoken", {}, h("em", {}, "Written, but not spoken in full: "), answer));
    this.#scroll();
  }

  #scroll() {
    this.#log.scrollTop = this.#log.scrollHeight;
  }

  #drawThinking(isThinking) {
    if (!isThinking) return this.#thinking.remove();
    this.#log.append(this.#thinking);
    this.#scroll();
  }

  #drawControls() {
    const call = this.#call;
    const isTyping = call?.state === "listening" && !call.hasMicrophone;
    if (!call) this.#state.textContent = "Not connected";
    else if (!this.#isServerReachable) this.#state.textContent = "The server is not answering";
    else this.#state.textContent = isTyping ? "Connected" : STATES[call.state];
    this.#state.className = call && !this.#isServerReachable ? "fault" : "muted";
    this.#drawThinking(call?.state === "thinking" && this.#isServerReachable);
    this.#changeInput.hidden = Boolean(call) || !Object.keys(this.#values).length;
    this.#start.textContent = call?.hasMicrophone ? "End" : "Start talking";
    this.#end.hidden = !call || call.hasMicrophone;
    this.#interrupt.disabled = !call;
    this.#options.onChange?.(call !== null);
  }
}
