"""Generated features with planted classes, written into the real feature store as if they had been encoded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from cbm.methods import METHODS
from workloads.datasets.manifests import write_manifest
from workloads.datasets.sampling import Sampling
from workloads.encoders.info import EncoderInfo, EncoderRef, Shapes, write_info
from workloads.features.store import write_features, write_texts
from workloads.storage.checksums import VERSIONS
from workloads.storage.hashing import digest, named
from workloads.storage.home import Home
from workloads.trials.records import Fold, Job, Setup, StoredBank, bank_file

CLASSES, ENTRIES, CONCEPTS = 1000, 12_162, 7_408
"""ImageNet's, with the published bank."""
_SHARED, _SHARD_ROWS = 1400, 440


class Planted:
    """An image is the sum of its class's concepts' vectors, under noise. Its tokens add noise of their own."""

    def __init__(self, home: Home, sizes: Mapping[str, int], shapes: Shapes, classes: int = CLASSES) -> None:
        chance = torch.Generator().manual_seed(0)
        self.home, self.classes, self._chance = home, classes, chance
        # Each concept has a first owner, and the remaining entries repeat a few of them for other classes.
        concept_of = torch.cat([torch.arange(CONCEPTS), torch.arange(ENTRIES - CONCEPTS) % _SHARED])
        owners = torch.cat(
            [torch.arange(CONCEPTS) % CLASSES, torch.randperm(ENTRIES - CONCEPTS, generator=chance) % CLASSES]
        )
        concept_of, self.owners = concept_of[owners < classes], owners[owners < classes]
        vectors = normalize(torch.randn(CONCEPTS, shapes["embedding"][0], generator=chance), dim=1)
        self.entry_vectors = vectors[concept_of]
        self._centres = normalize(torch.zeros(classes, vectors.shape[1]).index_add_(0, self.owners, self.entry_vectors))
        self.texts = tuple(f"concept {concept}" for concept in concept_of.tolist())

        self.info = EncoderInfo(
            id=named("generated", dict(sizes), shapes, classes), fingerprint="", shapes=shapes, weight_bytes=0
        )
        write_info(
            home, self.info.id, self.info, torch.eye(shapes.get("tokens", shapes["embedding"])[-1], vectors.shape[1])
        )
        write_texts(home, self.info, [f"concept {concept}" for concept in range(CONCEPTS)], vectors)
        write_texts(home, self.info, [f"class {label}" for label in range(classes)], self._centres)
        home.write(bank_file(self.info.id), StoredBank(texts=self.texts, owners=tuple(self.owners.tolist())))
        self._write_rows(sizes)

    def _write_rows(self, sizes: Mapping[str, int]) -> None:
        labels = np.concatenate([np.arange(count) * self.classes // count for count in sizes.values()])
        splits, hashes = np.repeat(list(sizes), list(sizes.values())), [f"{row:064x}" for row in range(len(labels))]
        shards = {}
        for start in range(0, len(labels), _SHARD_ROWS):
            keys = [digest(sha256) for sha256 in hashes[start : start + _SHARD_ROWS]]
            shard = named("generated", VERSIONS["shard"], keys)
            shards[shard] = len(keys)
            for kind, features in self._features(torch.from_numpy(labels[start : start + _SHARD_ROWS])).items():
                write_features(self.home, self.info, kind, shard, keys, features.half())
        columns = {"path": hashes, "label": labels, "split": splits, "sha256": hashes}
        self.manifest = write_manifest(
            self.home, self.info.id, [f"class {c}" for c in range(self.classes)], shards, columns
        )

    def _features(self, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        width = self._centres.shape[1]
        signal = width**0.5 * self._centres[labels]
        embedding = signal + 1.5 * torch.randn(signal.shape, generator=self._chance)
        features = {"embedding": embedding, "pooled": embedding}
        if "tokens" in self.info.shapes:
            count, depth = self.info.shapes["tokens"]
            noise = torch.randn(len(labels), count, depth, generator=self._chance)
            features["tokens"] = noise + torch.nn.functional.pad(embedding, (0, depth - width))[:, None]
        return {kind: features[kind] for kind in self.info.shapes}

    def job(self, method: str, **settings: Any) -> Job:
        """A trial, or where there are test rows a confirmation."""
        encoder = EncoderRef(name="generated", info=self.info)
        setup = Setup(
            method=method,
            revision=METHODS[method].revision,
            manifest=self.manifest.name,
            sampling=Sampling(seed=0),
            encoder=encoder,
            scorer=encoder,
            fits_with_scorer=method == "ps-cbm",
            bottleneck=METHODS[method].model.bottleneck,
        )
        test = "generated" if "test" in self.manifest.splits else None
        fold = Fold(seed=0, train="generated", val="generated", test=test, confirms=bool(test), bank=self.info.id)
        return Job(setup=setup, fold=fold, settings=METHODS[method].config(**settings).model_dump())
