// How the text of a field is read. Each `parse` returns the value, or throws an Error that says what to type.

import { isObject, parseJson } from "../json.js";

function refuse(reason) {
  throw new Error(reason);
}

function readJson(text) {
  try {
    return parseJson(text);
  } catch {
    return refuse('This is not valid JSON. Names and text need double quotes, as in {"title": "string"}.');
  }
}

export const TRIMMED = { parse: (text) => text.trim() };

export const JSON_VALUE = { format: (value) => JSON.stringify(value, null, 2), parse: readJson };

export const JSON_OBJECT = {
  ...JSON_VALUE,
  parse: (text) => (isObject(readJson(text)) ? readJson(text) : refuse("This must be a JSON object, between { and }.")),
};

export const LINES = {
  format: (lines) => lines.join("\n"),
  parse: (text) => text.split("\n").map((line) => line.trim()).filter(Boolean),
};

export const wholeNumber = (least) => ({
  parse: (text) => (/^\d+$/.test(text.trim()) && Number(text) >= least ? Number(text) : refuse(`Type a whole number, ${least} or more.`)),
});

export const decimal = (most = Infinity) => ({
  parse(text) {
    const number = Number(text);
    if (Number.isFinite(number) && number >= 0 && number <= most) return number;
    return refuse(most === Infinity ? "Type a number, such as 0.7." : `Type a number from 0 to ${most}, such as 0.3.`);
  },
});

export const DURATION = {
  parse(text) {
    if (/^\d+(\.\d+)?$/.test(text.trim())) return `${text.trim()}s`;
    const compact = text.replaceAll(" ", "");
    return /^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(compact) ? compact : refuse("Type a time such as 30s, 10m or 1h.");
  },
};

export const PHONE_NUMBER = {
  required: "Type the number that the call goes to.",
  parse(text) {
    const isValid = /^\+?\d{2,15}$/.test(text.replace(/[\s().\u2010-\u2015-]/g, "")) || /^sips?:\S+$/i.test(text.trim());
    return isValid ? text.trim() : refuse("Type a phone number, such as +1 202 555 0142.");
  },
};
