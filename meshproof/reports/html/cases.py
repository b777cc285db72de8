"""The rows of the table of cases."""

from dataclasses import dataclass

from meshproof.analysis.device_names import DeviceNames
from meshproof.analysis.rerun_command import rerun_command
from meshproof.core.results import Case, Results, Status
from meshproof.core.text import shorten
from meshproof.reports import phrases
from meshproof.reports.html import modules

_ORDER = (Status.FAILED, Status.ERROR, Status.NOT_RUN, Status.KNOWN, Status.SKIPPED, Status.PASSED)
_DECADES_ABOVE = 2  # of the tolerance, on the error's scale
_MOST_PICTURES = 40


@dataclass(frozen=True)
class Row:
    case: Case
    cause: str
    detail: str
    again: str
    picture: modules.Picture | None

    @property
    def bar(self) -> int | None:
        """The error's place on a logarithmic scale, in percent."""
        error, tolerance = self.case.error, self.case.bound
        if error is None or not tolerance:
            return None
        if self.case.status.is_failure and error <= tolerance:  # it failed in another way
            return None
        return round(modules.on_log_scale(error / tolerance, 100, _DECADES_ABOVE))


def rows(results: Results, names: DeviceNames) -> list[Row]:
    room = phrases.room_for_detail(results)
    ordered = sorted(results.check_cases, key=lambda case: _ORDER.index(case.status))
    drawn = [case.id for case in ordered if case.modules][:_MOST_PICTURES]
    return [
        Row(
            case,
            phrases.cause(case, names),
            shorten(case.detail, room),
            rerun_command(case, results) if case.status.is_failure else "",
            modules.of(case) if case.id in drawn else None,
        )
        for case in ordered
    ]
