// The agent's `conversation` key: how it greets, sounds and ends a call.

import { h } from "../dom.js";
import { builder } from "./state.js";
import { at, group, section, select, textarea, textInput } from "./panel-form.js";
import { DURATION, TRIMMED } from "./panel-values.js";

const QUICK_RECOGNISER = "transcribe";
const LOCAL_VOICES = [["en_US-ljspeech-medium", "American English, local"], ["en_GB-cori-high", "British English, local"]];

const namesOfType = (type) => builder.nodes.filter((node) => node.type === type).map((node) => node.name);

// Returns the `conversation` key that an agent starts with.
export const newConversation = () => (namesOfType("stt").includes(QUICK_RECOGNISER) ? { stt: QUICK_RECOGNISER } : {});

export const blankAgent = () => (newConversation().stt ? { conversation: newConversation() } : {});

export function callSettings(form, config) {
  const starting = (key) => ({
    get: () => config.conversation?.[key],
    set(value) {
      config.conversation ??= newConversation();
      at(config.conversation, key).set(value);
    },
  });
  const recogniser = select(namesOfType("stt"), "The usual recogniser");
  const afterEdit = () => (recogniser.value = config.conversation.stt ?? ""); // the first edit chooses one
  return group("Calls",
    form.field("Greeting", starting("greeting"), textarea("Hello, how can I help?", 2), { afterEdit, hint: "Said first, when it answers." }),
    config.conversation?.tts
      ? form.field("Voice", starting("tts"), select(namesOfType("tts"), "The usual"), { afterEdit: () => builder.emit("select") })
      : voiceField(form, starting("voice"), afterEdit),
    section("More about calls", moreCallSettings(form, config.conversation ?? {}, starting, recogniser, afterEdit)),
    h("small", {}, "To hand off, transfer or hang up, select the member that should do it."));
}

function voiceField(form, place, afterEdit) {
  const control = h("input", { placeholder: "the usual", spellcheck: "false", list: "voices" });
  return [
    form.field("Voice", place, control, { ...TRIMMED, afterEdit, hint: "Pick a local voice, or type the id of one of your speech provider’s." }),
    h("datalist", { id: "voices" }, LOCAL_VOICES.map(([value, label]) => h("option", { value, label }))),
  ];
}

function moreCallSettings(form, { on_silence: silence, record }, place, recogniser, afterEdit) {
  return [
    form.field("Apology", place("apology"), textarea("Sorry, something went wrong. Could you say that again?", 2), {
      afterEdit, hint: "Said when it cannot answer.",
    }),
    form.checkbox("Check on a silent caller, then end the call", silence != null, (on) => place("on_silence").set(on ? {} : undefined)),
    silence && [
      form.field("Silent for", at(silence, "after"), textInput("8s"), DURATION),
      form.field("It then says", at(silence, "say"), textInput("Are you still there?")),
    ],
    form.field("Longest call", place("max_duration"), textInput("no limit"), { ...DURATION, afterEdit }),
    form.field("Listens with", place("stt"), recogniser, {
      hint: namesOfType("stt").includes(QUICK_RECOGNISER) && `The starter “${QUICK_RECOGNISER}” is quick, and knows only English.`,
    }),
    form.checkbox("Record calls", record === true, (on) => place("record").set(on || undefined)),
  ];
}
