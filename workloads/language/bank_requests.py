"""A bank that a study asks to have generated, and making it from the home's features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cbm.interface import stacked
from cbm.solvers.submodular import class_means
from search_spaces.study_file.sections import Endpoint, Generation
from workloads.datasets.listings import Listing
from workloads.datasets.manifests import Manifest
from workloads.datasets.shard_rows import read_images
from workloads.encoders.info import LOCAL, EncoderInfo, info_file
from workloads.features.store import read_texts
from workloads.features.stored_rows import StoredRows
from workloads.language import generation
from workloads.language.client import LanguageModel, Question
from workloads.language.exemplars import closest_words, diverse
from workloads.language.generation import EXEMPLARS, TURNS, GeneratedBank
from workloads.storage import Home, derive_seed, digest, named


@dataclass(frozen=True, eq=False)
class BankRequest:
    home: Home
    how: Generation
    endpoint: Endpoint | None
    spoken: Mapping[str, str]
    """Each class's name as it is worded in prompts."""
    knowledge: Mapping[str, str]
    words: tuple[str, ...] = ()
    listing: Listing | None = None
    rows: np.ndarray | None = None
    """The rows of the training images, for the kinds of generation that look at images."""
    manifest: Manifest | None = None
    """The listing's manifest, once its images are packed."""
    scorer: str = ""
    seed: int = 0

    @property
    def needs_embeddings(self) -> bool:
        return self.how.generate == "words" or (self.how.generate == "images" and self.how.exemplars == "diverse")

    def stored(self) -> GeneratedBank | None:
        name = self._file()
        if not (found := self.home.find(name, GeneratedBank) if name else None):
            return None
        # One stored bank serves its classes in any order, and its images under any names.
        seen = {"training_paths": self.listing.digest_of(self.rows)} if self.listing and self.rows is not None else {}
        return GeneratedBank(made=found.made | seen, concepts={name: found.concepts[name] for name in self.spoken})

    def questions(self) -> dict[str, list[Question]]:
        if self.how.generate == "words":
            return {}
        if self.how.generate != "images":
            return generation.text_questions(self.how, self.spoken, self.knowledge)
        manifest, info, asked = self.manifest, self._scorer_info(), {}
        assert manifest is not None and self.rows is not None
        for name, said in self.spoken.items():
            rows = self.rows[manifest.labels[self.rows] == manifest.classes.index(name)]
            order = np.random.RandomState(derive_seed(self.seed, "exemplars", name)).permutation(len(rows)).tolist()
            if info:
                images_NE = StoredRows(self.home, info, "embedding", manifest, rows)[torch.arange(len(rows))]
                order = diverse(images_NE, EXEMPLARS, order[0])
            shown = [part if len(part) else rows for part in np.array_split(rows[order[:EXEMPLARS]], TURNS)]
            load = partial(read_images, self.home, manifest)
            asked[name] = [
                generation.question(
                    self.how, said, images=tuple(manifest.hashes[part]), turn=turn, load=partial(load, part)
                )
                for turn, part in enumerate(shown)
            ]
        return asked

    def generate(self, model: LanguageModel | None, advance: Callable[[int], None]) -> None:
        if self.how.generate == "words":
            concepts = self._chosen_words()
        else:
            assert model is not None
            concepts = generation.answered(model, self.how, self.spoken, self.questions(), advance)
        made = generation.provenance(self.how, self.endpoint)
        if self.rows is not None:
            made |= {"training_images": len(self.rows), "seed": self.seed}
        if self.needs_embeddings:
            # A bank is passed on, so it names a folder of weights without the path to it.
            made["scorer"] = LOCAL + Path(self.scorer).name if self.scorer.startswith(LOCAL) else self.scorer
        if given := self.words or dict(self.knowledge):
            made[f"{self.how.generate}_digest"] = digest(given)
        self.home.write(str(self._file()), GeneratedBank(made=made, concepts=concepts))

    def _chosen_words(self) -> dict[str, list[str]]:
        manifest, info = self.manifest, self._scorer_info()
        assert manifest and info and self.rows is not None
        labels_N = torch.from_numpy(np.unique(manifest.labels[self.rows], return_inverse=True)[1])
        images_NE = StoredRows(self.home, info, "embedding", manifest, self.rows)
        means_CE = class_means(images_NE, labels_N, len(self.spoken), unit=True)
        chosen = closest_words(means_CE, stacked(read_texts(self.home, info), self.words), self.how.per_class)
        return {name: [self.words[index] for index in own] for name, own in zip(self.spoken, chosen, strict=True)}

    def _scorer_info(self) -> EncoderInfo | None:
        return self.home.find(info_file(self.scorer), EncoderInfo) if self.needs_embeddings else None

    def _file(self) -> str | None:
        """The generated bank's name in the home, or None until the images are packed and the scorer is known."""
        info, seen = self._scorer_info(), None
        if self.rows is not None:
            if self.manifest is None or (self.needs_embeddings and info is None):
                return None
            seen = [self.manifest.fingerprint(self.rows), info and info.id, self.seed]
        given = generation.recipe(self.how, self.endpoint), dict(self.spoken), dict(self.knowledge), self.words
        return f"generated/{named(f'{next(iter(self.spoken))} from {self.how.generate}', *given, seen)}.json"
