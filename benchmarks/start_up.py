"""`plan` and `leaderboard` in a home where the demo has run, beside Python importing torch."""

import resource
import subprocess
import sys

from measuring import real_home, report

SMALLER = ("--set", "trials=2", "--set", "seeds=1")


def cpu_seconds(*arguments: str) -> float:
    """The least of three runs of Python with these arguments."""
    spent = []
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        spent.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(spent)


if __name__ == "__main__":
    with real_home() as home:
        command, where = ("-m", "orchestration"), ("--home", str(home.root))
        subprocess.run([sys.executable, *command, "demo", *where, *SMALLER], check=True, capture_output=True)
        baseline = cpu_seconds("-c", "import torch")
        plan, board = (cpu_seconds(*command, name, "demo", *where) for name in ("plan", "leaderboard"))
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", *command, "leaderboard", "demo", *where], capture_output=True
        ).stderr.split()
    told = [f"{own:.1f} s against {baseline:.1f} s, {own / baseline:.2f} times" for own in (plan, board)]
    report("plan", told[0], "2 at most", plan <= 2 * baseline)
    report("leaderboard", told[1], "no import of torch", b"torch" not in imports)
