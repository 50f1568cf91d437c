"""The stage that stores the features and detections that the cells read."""

from collections import Counter
from collections.abc import Iterator

from orchestration.planning.disk import feature_bytes
from orchestration.planning.plan import Plan
from orchestration.planning.planned_cells import stored_kinds
from orchestration.progress import in_units
from orchestration.runtime.runner import Runner
from workloads.detection import annotations
from workloads.detection.info import Detection
from workloads.encoders.info import stored_bytes
from workloads.features.store import read_cut_texts


def describe(plan: Plan) -> Iterator[str]:
    detected = Counter[str]()
    for use in plan.wanted:
        jobs = plan.jobs(use)
        images, texts = sum(job.images for job in jobs), sum(len(job.texts) for job in jobs)
        if not isinstance(use, str):
            detected[use.name] += images
            continue
        kinds, size = ", ".join(sorted({kind for job in jobs for kind in job.inputs})), feature_bytes(plan, use, jobs)
        yield f"{use}: {images:,} images and {texts:,} texts to encode, {in_units(size)}" + f" ({kinds})" * bool(kinds)
    for dataset, most in plan.waiting.items():
        for name, own in stored_kinds(cell for cell in plan.cells if cell.dataset == dataset).items():
            stored = in_units(most.images * sum(stored_bytes(plan.shapes[name], kind) for kind in own))
            if kinds := ", ".join(sorted(own)):
                yield f"{name}, for {dataset}: at most {most.images:,} images to encode, {stored} ({kinds})"
    yield from (f"{name}: {count:,} images" for name, count in detected.items())


def run(plan: Plan, runner: Runner) -> None:
    for use, wanted in plan.wanted.items():
        model, jobs = plan.model(use), plan.jobs(use)
        if isinstance(use, str):
            runner.share(model)  # Even with nothing to encode, since a fit may load it.
        elif isinstance(model, Detection) and use.name.startswith(annotations.PREFIX):
            if jobs:
                data = plan.listings[use.dataset], plan.manifests[use.dataset]
                annotations.store_annotations(plan.home, model, *data, jobs)
            continue
        runner.encode(model, jobs)
        if cut := sorted(wanted.texts.keys() & read_cut_texts(plan.home, model.info)):
            plan.warn(f"The tokenizer of {use} cuts {len(cut)} texts short, such as {cut[0]!r}. Shorten them.")
