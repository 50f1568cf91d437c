"""Read the example study's results, and draw each row's accuracy by class into by_class.png."""

import pandas as pd

import orchestration

study = orchestration.open_study("example")
print(study.leaderboard()[["row", "accuracy", "accuracy_std", "top_two"]].to_string(index=False))

gap = study.compare("mine", "ps-cbm")
print(f"mine - ps-cbm: {gap['by']:+.1%} (95% interval {gap['low']:+.1%} to {gap['high']:+.1%})")

by_class = {}
for row in ("mine", "ps-cbm"):
    seen = study.predictions(row)
    by_class[row] = (seen["predicted"] == seen["class"]).groupby(seen["class"]).mean()
pd.DataFrame(by_class).plot.barh(xlabel="Test accuracy").figure.savefig("by_class.png", bbox_inches="tight")
