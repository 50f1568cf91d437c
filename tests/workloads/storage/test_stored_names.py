"""The names that users' homes hold their work by. A change that fails here orphans it, and needs a migration."""

from contextlib import nullcontext

import pytest
from pydantic import create_model

from cbm.errors import InputError
from cbm.late import LATE_SETTINGS
from cbm.methods import METHODS
from workloads.datasets.sampling import Sampling
from workloads.datasets.shards import Sample, write_shard
from workloads.encoders.info import EncoderInfo, EncoderRef
from workloads.features.store import feature_file
from workloads.storage.checksums import VERSIONS
from workloads.storage.hashing import derive_seed, digest
from workloads.trials.records import Fold, Job, Pool, Record, Setup

INFO = EncoderInfo(id="encoder", fingerprint="weights", shapes={}, weight_bytes=0)
SETTINGS = {
    "ps-cbm": "969a382120779614065f",
    "coat-cbm": "e90fa3ee24bd4651d95b",
    "linear-probe": "f257f0ea3baab8f65b53",
    "zero-shot": "79920c77ffec28155cbf",
    "majority": "cf1cbb66a638b4860a51",
    "pcbm": "fa05039610a5a8152290",
    "pcbm-h": "1475b33799ae287fd580",
    "lf-cbm": "18a9341d7c82c5914855",
    "labo": "4eb7d9df76acdff1fefb",
    "lm4cv": "02337fd43434cbe86b07",
    "res-cbm": "d3024f765d5a2416740c",
    "hybrid-cbm": "552b72c1878efceeea37",
    "dn-cbm": "ca1912f8b89e0fa6cada",
    "v2c-cbm": "33912b482642bdd8c8d3",
    "dot-cbm": "d26c70b96b1d296c0393",
    "lora-lp": "23567c9027154dfa6ad9",
    "vlg-cbm": "394ddb53f58c32f3ece6",
    "dcbm": "c6818230cc1deb97e466",
    "grounded-cbm": "533783f977edfbb534a9",
    "supervised-cbm": "63dcb2ee3dc781c12be6",
}
"""The hash of the names of each method's released settings. Any other must be in `LATE_SETTINGS`."""
LATE = {
    "ps-cbm": {"keep": "best", "preconditioned": False},
    "coat-cbm": {
        "global_share": 0.0,
        "logit_spread": 0.7,
        "whitening": None,
        "attention_warmup": 0,
        "features": "tokens",
        "start": "encoder",
        "bfloat16": False,
    },
    "lm4cv": {"whitening": None},
    "dot-cbm": {"whitening": None},
    "dcbm": {"region_images": 50, "whitening": None},
    "grounded-cbm": {"labelled_images": 0, "wording": "fixed"},
}
"""The values at which late settings are left out of a key."""
RECORD = (
    '{"format": 1, "checksum": 839984684, "key": "k", "status": "complete", "reason": null, "settings": {"a": '
    '0.5}, "seed": 0, "metrics": {"val/accuracy": 0.75}, "measures": [], "facts": {}, "caveat": null, "curve": '
    '[], "corrections": [], "model": null, "started": 0.0, "ended": 1.0, "device": "cpu", "node": "n", "version":'
    ' "0.1.0"}'
)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_keeps_the_settings_that_its_trials_were_stored_under(name):
    config, late = METHODS[name].config, LATE_SETTINGS.get(name, {})
    assert digest(sorted(config.model_fields.keys() - late.keys())) == SETTINGS[name]
    assert late == LATE.get(name, {})
    assert config.model_validate(late).model_dump(include={*late}) == late


def test_shards_features_seeds_and_trials_keep_their_names(home):
    shard, _ = write_shard(home, [Sample("train/red/0.png", b"bytes", "red")])
    encoder, sampling = EncoderRef(name="e", info=INFO), Sampling(seed=0)
    setup = Setup(
        method="m", revision=1, manifest="d", sampling=sampling, encoder=encoder, scorer=None, fits_with_scorer=False
    )
    job = Job(setup=setup, fold=Fold(seed=derive_seed(0, "search"), train="t", val="v"), settings={"a": 0.5})
    assert feature_file(INFO, "pooled", shard) == "features/encoder/pooled/train-red-e4bd3ac030d2ec530288.safetensors"
    assert job.record_file == "trials/m-fcc9ad63e965988a4b6f.json"


def full_job(setup=Setup, sampling=Sampling, pool=Pool, fold=Fold):
    """A confirmation with a scorer, a pool, shots and labels, made of these classes."""
    encoder = EncoderRef(name="e", info=INFO)
    scorer = EncoderRef(name="s", info=INFO.model_copy(update={"id": "scorer"}))
    models = {"encoder": encoder, "scorer": scorer, "fits_with_scorer": False}
    data = {"sampling": sampling(seed=1, class_count=2, shots=3), "pool": pool(manifest="p", fingerprint="f")}
    return Job(
        setup=setup(method="m", revision=2, manifest="d", concept_labels="l", **models, **data),
        fold=fold(seed=4, train="t", val="v", test="x", confirms=True, bank="b", detections=INFO, concept_labels="c"),
        settings={},
    )


def test_a_confirmation_that_uses_every_input_keeps_its_name():
    assert full_job().record_file == "confirmations/m-e53895cb60b1a3ffaef0.json"


@pytest.mark.parametrize("kind", [Setup, Sampling, Pool, Fold])
@pytest.mark.parametrize("field", ["scale", "prompts"])
def test_a_new_field_enters_the_key_without_being_listed(kind, field):
    grown = (create_model("Grown", __base__=kind, **{field: (str, value)}) for value in "ab")
    assert len({full_job().key, *(full_job(**{kind.__name__.lower(): one}).key for one in grown)}) == 3


def test_a_record_of_format_1_opens(home):
    home.write_bytes("record.json", RECORD.encode())
    assert home.read("record.json", Record).metrics == {"val/accuracy": 0.75}


@pytest.mark.parametrize("raised", ["record", "shard"])
def test_raising_one_formats_version_leaves_the_others_alone(home, monkeypatch, raised):
    samples = [Sample("train/red/0.png", b"bytes", "red")]
    shard, _ = write_shard(home, samples)
    home.write_bytes("record.json", RECORD.encode())
    monkeypatch.setitem(VERSIONS, raised, 2)
    assert (write_shard(home, samples)[0] == shard) == (raised != "shard")
    with pytest.raises(InputError, match="has format 1") if raised == "record" else nullcontext():
        assert home.read("record.json", Record).key == "k"


def test_an_encoder_is_stored_under_its_released_key():
    assert EncoderRef(name="e", info=INFO).model_dump().keys() == {"name", "card"}
