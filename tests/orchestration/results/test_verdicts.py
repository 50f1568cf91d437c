"""Every sentence of a verdict is true of its table."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scripted import complete, play

from orchestration.results.comparisons import Entry
from orchestration.results.leaderboard import ROLES, leaderboard, ranked
from orchestration.results.table_notes import verdicts
from orchestration.results.tables import overviews, results

NAME = r"(r\d)(, which was given concept labels,)?"
ROLE = "(bottleneck|black box)"
AUROC = r"(\S+) \(95% interval \S+ to \S+\) on \d+ concepts\."


def test_a_row_beside_one_that_failed_in_every_trial_has_its_score_in_the_verdict(cells):
    histories, failed = cells({"ps-cbm": {}, "majority": {}}, trials=2), {"status": "failed", "reason": "it diverged"}
    play(histories, lambda job: failed if job.setup.method == "ps-cbm" else complete(job, 0.9, test=0.822))
    assert verdicts(leaderboard(histories)) == [
        "d: No bottleneck has a test score. majority is the only black box with a result, at 82.2% on test. "
        "1 row failed: 'ps-cbm'."
    ]


def generated(blank, seed):
    """A ranked table of up to seven rows, with few enough images that some tie."""
    chance, entries = np.random.RandomState(seed), []
    images, odds = chance.choice([0, 8, 40], p=[0.05, 0.5, 0.45]), chance.dirichlet([2, 1, 1])
    for number in range(chance.randint(1, 8)):
        role = str(chance.choice(ROLES, p=[0.55, 0.25, 0.2]))
        status = str(chance.choice(["complete", "failed", "unfinished"], p=odds))
        right_SN = chance.rand(chance.randint(1, 3), images) < chance.rand()
        scored = status == "complete" and images > 0
        means = blank.means | {"accuracy": float(right_SN.mean()) if scored else None}
        if checked := scored and chance.rand() < 0.8:
            means |= {"concept_auroc": chance.rand(), "concepts_checked": chance.randint(2, 16) / 2}
        row = replace(
            blank,
            row=f"r{number}",
            role=role,
            control="shuffled" if role == "control" else None,
            status=status,
            seeds=len(right_SN),
            means=means,
            intervals={"concept_auroc": (0, 1)} if checked else {},
            given_concept_labels=chance.rand() < 0.4,
            images={"train": 9, "val": 9, "test": images},
        )
        entries.append(Entry(row, None))
        entries[-1].right_SN = right_SN if scored else None
    return [entry.row for entry in ranked(entries)]


def claims(rows):
    """Each sentence that a verdict may hold, with a function that says whether it is true of these rows."""
    by_name = {row.row: row for row in rows}
    scores = {row.row: row["accuracy"] for row in rows if row["accuracy"] is not None}
    failed = [row.row for row in rows if row.status == "failed"]

    def scored(*roles):
        return {name: score for name, score in scores.items() if by_name[name].role in roles}

    def waiting(*roles):
        return any(row.status == "unfinished" and row.role in roles for row in rows)

    def wins(name, labelled, others, role, so_far, figure):
        best = {one for one, score in scored(role).items() if score == max(scored(role).values())}
        return (
            best == {name, *re.findall(r"r\d", others or "")}
            and figure == f"{scores[name]:.1%}"
            and (bool(labelled), bool(so_far)) == (by_name[name].given_concept_labels, waiting(role))
        )

    def leads(other, points, low, high, significance):
        first, second, *_ = sorted((own := scored(by_name[other].role)).values(), reverse=True)
        lone_seed = 1 in (by_name[other].seeds, by_name[max(own, key=own.get)].seeds)
        clear = {"significant": not lone_seed, "more than the test set's noise": lone_seed}.get(significance)
        return (
            first > second == scores[other]
            and float(points) == pytest.approx(100 * (first - second), abs=0.051)
            and float(low) <= float(points) <= float(high)
            and (float(low) <= 0 if clear is None else clear and float(low) >= 0)
        )

    def truest(fewest, unaided, name, labelled, figure):
        rivals = {
            row.row: row["concept_auroc"]
            for row in rows
            if row.role == "bottleneck" and row.intervals and row["concepts_checked"] >= int(fewest or 0)
            if not (unaided and row.given_concept_labels)
        }
        return name == max(rivals, key=rivals.get) and figure == f"{rivals[name]:.3f}"

    return {
        r"No row has a test score: every one failed\.": lambda: len(failed) == len(rows),
        r"No row has a test score, because the dataset has no test split\.": lambda: not rows[0].images["test"],
        r"No row has a test score yet\.": lambda: not scores and waiting(*ROLES) and rows[0].images["test"],
        r"Only controls have a test score( so far)?\.": lambda so_far: (
            {} != scores == scored("control") and bool(so_far) == waiting(*ROLES)
        ),
        r"No bottleneck has a test score( yet)?\.": lambda yet: (
            not scored("bottleneck") and bool(yet) == waiting("bottleneck")
        ),
        rf"{NAME} is() the most accurate {ROLE}( so far)?, at (\S+) on test\.": wins,
        rf"{NAME} ties with (.+) as the most accurate {ROLE}( so far)?, at (\S+) on test\.": wins,
        rf"{NAME} is() the only {ROLE} with a result( so far)?, at (\S+) on test\.": lambda *told: (
            wins(*told) and len(scored(told[3])) == 1
        ),
        r"It leads (r\d) by (\S+) points \(95% interval (\S+) to (\S+)\), which is ([^,.]+).*": leads,
        r"The black box (r\d) is more accurate, at (\S+)\.": lambda name, figure: (
            scored("black box")[name] > max(scored("bottleneck").values()) and figure == f"{scores[name]:.1%}"
        ),
        r"(\d) rows? failed: (.+)\.": lambda count, names: (
            int(count) == len(failed) and re.findall(r"r\d", names) == failed[:3]
        ),
        r"Of the bottlenecks(?: with at least (\d+) concepts checked)?( that were given no concept labels)?, "
        rf"{NAME} has the highest concept AUROC: {AUROC}": truest,
        rf"(r\d), which ranks first by accuracy, has {AUROC}": lambda name, figure: (
            scores[name] == max(scored("bottleneck").values()) and figure == f"{by_name[name]['concept_auroc']:.3f}"
        ),
    }


def test_every_sentence_is_true_of_its_generated_table_and_the_winner_is_named_and_marked(cells):
    (blank,), seen = leaderboard(cells({"majority": {}})), Counter()
    for seed in range(600):
        rows = generated(blank, seed)
        (told,), known = verdicts(rows), claims(rows)
        for sentence in re.split(r"(?<=\.) ", told.removeprefix("d: ")):
            matches = [(form, found) for form in known if (found := re.fullmatch(form, sentence))]
            assert [bool(known[form](*found.groups())) for form, found in matches] == [True], (seed, sentence)
            seen[matches[0][0]] += 1
        assert ("failed" in told) == any(row.status == "failed" for row in rows), (seed, told)
        rivals = [row for row in rows if row["accuracy"] is not None and not row.control]
        rivals = [row for row in rivals if row.role == "bottleneck"] or rivals
        winners = {row.row for row in rivals if row["accuracy"] == max(one["accuracy"] for one in rivals)}
        assert all(name in told.partition(" on test.")[0] for name in winners), (seed, told)
        twice = [*rows, *(replace(row, dataset="e") for row in rows)]
        for table, column in ((results(rows)[0], 1), (overviews(twice)[0], 3)):
            bold = {table.lines[line][0] for (line, place), mark in table.marks.items() if (place, mark) == (column, 1)}
            assert bold == winners, (seed, table.title)
    assert seen.keys() == known.keys()
