"""Making a home look as an earlier release left it."""

from workloads.datasets import manifests


def packing_without_saying_marked(monkeypatch):
    """Until the patch is undone, a manifest does not say that its images are marked."""

    def write(home, file, columns, facts, real=manifests.write_columns):
        real(home, file, columns, {key: value for key, value in facts.items() if key != "marked"})

    monkeypatch.setattr(manifests, "write_columns", write)
