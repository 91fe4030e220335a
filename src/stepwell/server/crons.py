"""When a cron is due, and the run that it starts."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from stepwell.server import admission
from stepwell.server.auth import Identity
from stepwell.server.bodies import RunBody
from stepwell.server.dispatch import Timetable
from stepwell.server.errors import RefusedError, log

if TYPE_CHECKING:
    from stepwell.server.service import Service

_LAST_OR_NTH = re.compile(r"#|(?<![A-Z])L", re.IGNORECASE)


def check(schedule: str, timezone: str) -> None:
    """Refuses too what the two dispatchers would read differently."""
    try:
        zone = ZoneInfo(timezone)
    except (ValueError, KeyError, OSError):
        raise RefusedError(422, f"{timezone!r} is no time zone like 'Asia/Shanghai'.") from None
    try:
        CronSim(schedule, datetime.now(zone))
    except (CronSimError, ValueError) as error:
        raise RefusedError(
            422, f"{schedule!r} is no schedule like '0 9 * * 1-5': {error}."
        ) from None
    day, _, weekday = schedule.split()[-3:]
    if "*" not in (day, weekday) or _LAST_OR_NTH.search(schedule):
        raise RefusedError(
            422, "A schedule names days of the month or of the week, not both, and has no L or #."
        )


def timetable(cron: dict[str, Any]) -> Timetable | None:
    end_at = datetime.fromisoformat(cron["end_time"]).timestamp() if cron["end_time"] else None
    return Timetable(cron["schedule"], cron["timezone"], end_at) if cron["enabled"] else None


def next_time(table: Timetable) -> float | None:
    due = next(CronSim(table.schedule, datetime.now(ZoneInfo(table.timezone))), None)
    if due is None or (table.end_at is not None and due.timestamp() > table.end_at):
        return None
    return due.timestamp()


async def fire(service: Service, cron_id: str, occasion: str) -> None:
    """Start a cron's run. However often this is called for one occasion, it starts one."""
    found = await service.database.read(lambda sql: service.crons.find(sql, cron_id))
    if found is None or not found.body["enabled"]:
        return
    cron = found.body
    body = RunBody(
        **cron["payload"],
        assistant_id=cron["assistant_id"],
        metadata={**cron["metadata"], "cron_id": cron_id},
        on_completion=cron["on_run_completed"],
    )
    who = Identity(found.owner, cron["sees_all"])
    try:
        await admission.accept(service, who, cron["thread_id"], body, key=f"{cron_id} {occasion}")
    except RefusedError as refusal:
        log.warning("Cron %s started no run: %s", cron_id, refusal)
