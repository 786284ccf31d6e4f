// Whether a JSON value is an object. Its `constructor` cannot tell, since that may be one of its keys.

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
