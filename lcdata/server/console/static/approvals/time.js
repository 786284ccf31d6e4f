const UNITS = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]];
const format = new Intl.RelativeTimeFormat("en");

// Such as "in 3 days" or "5 minutes ago".
export function relativeTime(iso) {
  const ms = new Date(iso) - Date.now();
  if (Math.abs(ms) < 60_000) return ms < 0 ? "just now" : "in under a minute";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ms) >= 2 * size) ?? UNITS.at(-1);
  return format.format(Math.round(ms / size), unit);
}
