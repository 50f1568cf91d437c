"""Judging confirmed models with a language model. The driver asks, so the key stays on it and one cap holds for all."""

from collections import defaultdict
from collections.abc import Sequence

from orchestration.planning.planned_cells import PlannedCell
from orchestration.progress import progress
from orchestration.search.history import History
from search_spaces.study_file.study import Study
from workloads.language.answers import verdict
from workloads.language.client import LanguageModel, Question
from workloads.language.judgements import JUDGED, model_for
from workloads.language.judges import model_questions
from workloads.storage import Home
from workloads.trials.records import ExamResult


def judge_models(home: Home, study: Study, histories: Sequence[History]) -> None:
    if study.judge is None:
        return
    waiting = []
    questions: dict[str, list[Question]] = defaultdict(list)
    for history in histories:
        for job, record in history.unjudged():
            asked = model_questions(home, job, str(record.model), study.judge)
            for exam in job.lacking(record):
                waiting.append((history, job, exam, asked[exam.name]))
                questions[model_for(study.judge, exam.name)] += [one for own in asked[exam.name] for one in own]
    judge, answers = LanguageModel(home, study.judge, "judge"), {}
    judge.afford(sum(len(judge.unanswered(own, model)) for model, own in questions.items()))
    for model, own in questions.items():
        with progress(f"Judging with {model}", len(judge.unanswered(own, model)), "requests") as advance:
            answers[model] = judge.ask(own, advance, model)
    for history, job, exam, by_image in waiting:
        said = answers[model_for(study.judge, exam.name)]
        history.add_result(job, exam, ExamResult(verdicts=[[verdict(said[one]) for one in own] for own in by_image]))


def most_requests(study: Study, cell: PlannedCell, history: History | None) -> int:
    """Roughly how many requests a cell still needs. A fitted model's classes may own other concepts than the bank's."""
    metrics, part = sum(metric in study.metrics for metric in JUDGED), cell.slice
    if study.judge is None or not cell.banks:
        return 0
    left = metrics * study.seeds
    if history and not any(history.fits_left()):
        left = sum(len(job.lacking(record)) for job, record in history.unjudged())
    each = len(cell.banks[0].owners) / len(part.classes) or cell.row.first.get("per_class", 0)
    return round(left * min(study.judge.images, len(part.whole.test)) * each)
