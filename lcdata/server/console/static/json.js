// JSON in which a long integer, such as an account's id, keeps every digit. It is held as a BigInt.

BigInt.prototype.toJSON = function () {
  return JSON.rawJSON(String(this));
};

// A browser that has no `JSON.rawJSON` gives no `source` either, and rounds the integer.
const keepDigits = (_, value, { source = "" } = {}) => (/^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value);

export const parseJson = (text) => JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined);
