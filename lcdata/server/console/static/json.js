// JSON that is written back as it was read. A long integer, such as an account's id, is held as a BigInt to keep every
// digit, and an object keeps the order of keys such as "2" and "1", which JavaScript would sort.

BigInt.prototype.toJSON = function () {
  return JSON.rawJSON(String(this));
};

// A browser that has no `JSON.rawJSON` gives no `source` either, and rounds the integer.
const keepDigits = (_, value, { source = "" } = {}) => (/^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value);

// While the text is parsed, a key of digits has a "#" in front. So that this can be undone, "#1" gets one too.
const NUMERIC_KEY = /([{,]\s*")(#*\d+"\s*:)/g;
const isMarked = (key) => /^#+\d+$/.test(key);

function keepOrder(value) {
  if (!isObject(value) || !Object.keys(value).some(isMarked)) return value;
  const entries = Object.entries(value).map(([key, item]) => [isMarked(key) ? key.slice(1) : key, item]);
  const order = entries.map(([key]) => key);
  const ownKeys = (object) => [...new Set([...order.filter((key) => Object.hasOwn(object, key)), ...Reflect.ownKeys(object)])];
  return new Proxy(Object.fromEntries(entries), { ownKeys });
}

export function parseJson(text) {
  const value = JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined); // so that an error quotes the real text
  const marked = text.replace(NUMERIC_KEY, "$1#$2");
  return marked === text ? value : JSON.parse(marked, (...args) => keepOrder(keepDigits(...args)));
}

// Use this for what `parseJson` gave, since `structuredClone` refuses a Proxy.
export const cloneJson = (value) => parseJson(JSON.stringify(value));

// Its `constructor` cannot tell whether a value is an object, since that may be one of its keys.
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
