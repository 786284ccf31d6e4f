"""Cron lines in a time zone. cronsim does the arithmetic, by the rules of Debian's cron."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORMAT = (
    "write minute (0-59), hour (0-23), day of the month (1-31), month (1-12) and day of the week (0-7), "
    'as in "0 7 * * 1-5"'
)


class Cron(Struct, frozen=True):
    """Its times are seconds since the epoch, since local times do not sort when the clocks go back."""

    line: str
    zone: ZoneInfo

    def next_after(self, moment: float) -> float:
        # In the hour that is repeated, cronsim can begin with a time of the first pass.
        times = (time.timestamp() for time in CronSim(self.line, self.local(moment)))
        return next(time for time in times if time > moment)

    def latest(self, now: float) -> float:
        """Return the last firing that is not after `now`."""
        latest = next(CronSim(self.line, self.local(now), reverse=True)).timestamp()
        while (following := self.next_after(latest)) <= now:
            latest = following
        return latest

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone)


def parse_cron(written: str, zone: ZoneInfo) -> Cron:
    """Raises ValueError, with a message for the author, unless the line is valid and ever fires."""
    fields = _SHORTHANDS.get(written.strip(), written).split()
    # cronsim also takes six, but then ignores daylight saving.
    if len(fields) != 5:
        raise ValueError(f'a cron line has 5 fields, and "{written:.60}" has {len(fields)}; {_FORMAT}')
    line = " ".join(fields)
    try:
        first = next(CronSim(line, datetime.now(zone)), None)
    except (CronSimError, ValueError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad number"
        raise ValueError(f'the cron line "{written:.60}" has a {cause}; {_FORMAT}') from None
    if first is None:
        raise ValueError(f'the cron line "{written:.60}" never fires, as no date fits it')
    return Cron(line, zone)
