"""Takes the stages in turn, goes on after a failure, and ends with the table."""

import sys
import time

from tests.gpu import running, stages, table, verdicts
from tests.gpu.packages import ROOT

RUNNER = (sys.executable, str(ROOT / "runner.py"))
TABLE = "table.txt"

_MOST_FLAWS_SHOWN = 8


def drive(plan, device, out, environment, deadline, runner=RUNNER):
    """Returns the exit code. `deadline` is by `time.monotonic`."""
    rows, interrupted = [], False
    for number, stage in enumerate(plan):
        left = deadline - running.GRACE_SECONDS - time.monotonic()
        if interrupted or left <= 0:
            why = "the run was interrupted" if interrupted else "no time was left"
            row = table.Row(stage, None, [f"it was not started, since {why}"])
        else:
            seconds, folder = stages.seconds_for(plan[number:], left), out / stage.name
            print(f"{stage.name}: for up to {seconds:.0f} s, into {folder}", flush=True)
            command = [*runner, *stage.arguments, f"--out={folder}"]
            ended = running.run(command, folder, environment, seconds)
            row = table.Row(stage, ended, verdicts.of_stage(stage, device, ended))
            interrupted = ended.interrupted
        rows.append(row)
        print(_account(row), flush=True)
    text = table.render(rows, device)
    accounts = [_account(row) + "\n\n" for row in rows if row.flaws]
    (out / TABLE).write_text("".join([*accounts, text]), encoding="utf-8")
    print(f"\n{text}", end="", flush=True)
    return int(any(row.flaws for row in rows))


def _account(row):
    lines = [f"{row.stage.name}: {'WRONG' if row.flaws else 'right'}"]
    lines += row.flaws[:_MOST_FLAWS_SHOWN]
    if rest := row.flaws[_MOST_FLAWS_SHOWN:]:
        lines.append(f"and {len(rest)} more")
    return "\n  ".join(lines)
