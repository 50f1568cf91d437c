"""The demo from an empty home, beside that of the first release, which is taken from git.

Each runs its own study. They have the same rows, trials and seeds, but the release's fits train for longer.
"""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from measuring import report, scratch_home, skip, timed

RELEASE, ROOT = "88480049e8046ecbedd15908aeb166f92c293fe4", Path(__file__).parents[1]


def run_demo(code: Path) -> tuple[float, str]:
    """Its wall time, and the time of each stage that shows progress."""
    with scratch_home() as home:
        command = [sys.executable, "-m", "orchestration", "demo", "--home", home.root]
        options = {"cwd": code, "env": os.environ | {"PYTHONPATH": str(code)}, "capture_output": True, "text": True}
        seconds, done = timed(partial(subprocess.run, command, check=True, **options))
    stages = dict(re.findall(r"(?m)^(.+?): \S+ \w+ in (\d+:\d+)", done.stderr))
    return seconds, ", ".join(f"{stage} {spent}" for stage, spent in stages.items())


if __name__ == "__main__":
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        skip("this copy lacks the git history of the first release")
    with scratch_home() as release:
        subprocess.run(["tar", "-x", "-C", release.root], input=archive.stdout, check=True)
        (before, _), (now, stages) = run_demo(Path(str(release.root))), run_demo(ROOT)
    told = f"{now:.0f} s against {before:.0f} s, {now / before:.2f} times as long ({stages})"
    report("The demo", told, "0.5 at most", now <= before / 2)
