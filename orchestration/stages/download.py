"""The stage that fetches published files, models and images. Images come last, so that mistakes show first."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from cbm.errors import without_secrets
from orchestration.planning.plan import Plan, naming_encoder
from orchestration.progress import in_units, say
from orchestration.runtime.runner import Runner
from workloads.catalog.downloads import address
from workloads.catalog.published import class_names
from workloads.detection.info import register_detector
from workloads.encoders.info import EncoderRef


def describe(plan: Plan) -> Iterator[str]:
    for location in (plan.locations[name] for name in plan.waiting):
        source, parts = location.missing_images(plan.home), []
        if source and (remote := source.download):
            parts.append(f"{without_secrets(address(remote))}, about {in_units((remote.megabytes or 0) * 1e6)}")
        if files := [published.remote(file) for published, file in location.missing_files(plan.home)]:
            host = urlsplit(without_secrets(address(files[0]))).netloc
            parts.append(f"{', '.join(file.name for file in files)} from {host}")
        if source and source.archives:
            parts.append(f"{', '.join(archive.name for archive in source.archives)} to unpack into the home")
        yield f"{location.name}: {'; '.join(parts) or 'nothing, but its batches become image files in the home'}"


def run(plan: Plan, runner: Runner | None) -> None:
    """Fetch what the plan waits for, and list those datasets. With no runner nothing is encoded, so no model loads."""
    downloads = []
    for location in (plan.locations[name] for name in plan.waiting):
        location.fetch_files(plan.home)
        if (source := location.missing_images(plan.home)) and source.download:
            downloads.append(location.name)
            if published := location.published_split:
                location.read_bank(plan.home, class_names(plan.home, published))
    for name in [name for name in plan.waiting if name not in downloads]:
        plan.list_dataset(name)
    if runner:
        _load_models(plan)
    for name in downloads:
        plan.list_dataset(name)


def _load_models(plan: Plan) -> None:
    for name in [name for name in plan.used_encoders if name not in plan.encoders]:
        from workloads.encoders.encoder import register

        say(f"Loading {name}")
        with naming_encoder(plan.study, name):
            plan.encoders[name] = EncoderRef(name=name, info=register(plan.home, name))
    for name in plan.used_detectors - plan.detectors.keys():
        say(f"Loading {name}")
        plan.detectors[name] = register_detector(plan.home, name)
