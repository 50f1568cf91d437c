"""The report's figures, from scripted records."""

import base64
import re
from xml.etree import ElementTree

from scripted import complete, play

from orchestration.report import report_file, update_report
from orchestration.report.search_charts import _importance
from orchestration.results.leaderboard import leaderboard
from workloads.inference.drawing import wrapped


def charts(histories):
    """The texts of each figure, by its title."""
    update_report(histories, leaderboard(histories))
    page = report_file(histories[0].home, histories[0].study.folder).read_text(encoding="utf-8")
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
    texts = {}
    for svg, title in found:
        drawn = ElementTree.fromstring(base64.b64decode(svg))
        assert float(drawn.get("width").removesuffix("pt")) * 4 / 3 < 460  # It fits MLflow's pane as it is.
        texts.setdefault(title, []).extend(text.text for text in drawn.findall(".//{*}text"))
    return page, texts


def by_k(job):
    return complete(job, 0.3 + job.settings["max_exclusive"] / 20, concepts=2 + job.settings["max_exclusive"])


def test_a_figure_is_drawn_for_each_axis_that_the_study_has(cells):
    name = "_$x^$ <script>"
    methods = {name: {"method": "ps-cbm", "max_exclusive": {"each": [0, 3, 8]}}}
    histories = cells(methods, trials=1, seeds=1, shots=[1, 4, "all"], class_counts=[2, 4])
    play(histories, by_k)
    page, drawn = charts(histories)
    assert drawn.keys() == {f"Results against {axis}" for axis in ("shots", "classes", "max_exclusive")} | {
        "Accuracy against concepts"
    }
    assert {"1", "4", "all"} <= set(drawn["Results against shots"])
    assert {"max_exclusive (K)", "Test %"} <= set(drawn["Results against max_exclusive"])
    assert len({*re.findall(r'color: (#\w+)">.</b> _\$x\^\$ &lt;script', page)}) == 1
    assert "<script>" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_the_search_figure_finds_the_setting_that_matters(cells):
    histories = cells({"ps-cbm": {}}, trials=30, seeds=1)
    play(histories, by_k)
    assert {"Trial", "sparsity (λ)", "Importance for accuracy (PED-ANOVA)"} <= set(
        charts(histories)[1]["The search of ps-cbm"]
    )
    assert next(iter(_importance(histories[0]))) == "max_exclusive"


def test_a_study_with_no_result_has_a_report_that_says_so(cells):
    page, drawn = charts(cells({"ps-cbm": {}}))
    assert ("0 of 20 trials have run" in page, drawn) == (True, {})


def test_long_labels_stay_distinct():
    assert wrapped("001.Black_footed_Albatross", 22, 1) == "001.Black_f…_Albatross"
    assert len({wrapped(f"coat-cbm concept_loss=contrastive temperature={t}", 20, 1) for t in (0.05, 0.25)}) == 2
