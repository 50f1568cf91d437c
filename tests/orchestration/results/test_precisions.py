"""A leaderboard says which rows read features that were computed in another precision."""

import shutil

from generated import write_images

import orchestration
from orchestration.results.formats import as_markdown
from orchestration.results.leaderboard import stored_leaderboard

ROWS = {"pooled": {"method": "linear-probe", "features": "pooled"}, "zero-shot": {}, "majority": {}}


def test_stored_features_are_reused_in_any_precision_and_a_mix_is_named(home, dataset, tiny_encoder):
    def run(name, rows, bfloat16, **more):
        study = {"name": name, "encoder": tiny_encoder, "datasets": {"d": dataset}, "trials": 1, "seeds": 1} | more
        study |= {"methods": {row: ROWS[row] for row in rows}, "resources": {"encode_bfloat16": bfloat16}}
        orchestration.run(study, home.root)
        found = stored_leaderboard(home, name)
        return {row.row: row.encoded_in for row in found}, as_markdown(found)

    precisions, table = run("plain", ["zero-shot", "majority"], False, shots=2)
    assert (precisions, "computed in" in table) == ({"zero-shot": "float32", "majority": None}, False)
    precisions, table = run("quick", ["pooled"], True, shots=2)
    assert (precisions, "The features were computed in bfloat16." in table) == ({"pooled": "bfloat16"}, True)
    assert "of zero-shot were computed in float32." in as_markdown(stored_leaderboard(home, "plain", "quick"))
    # The other training images are now added to the shots.
    precisions, table = run("whole", ["pooled"], False)
    assert "The features were computed in bfloat16 and float32." in table
    # A result keeps the precision that it was made with, whatever the home holds later.
    shutil.rmtree(home.path("features"))
    precisions, table = run("again", ["pooled", "majority"], False, shots=2)
    assert "The features of pooled were computed in bfloat16." in table


def test_a_scorers_features_and_an_extra_test_sets_count_too(home, dataset, tiny_encoder, tmp_path):
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": dataset}, "trials": 1, "seeds": 1}
    study["methods"] = {"pooled": ROWS["pooled"]}
    orchestration.run(study, home.root)
    study["resources"] = {"encode_bfloat16": True}
    more = {"methods": study["methods"] | {"ps-cbm": {"steps": 10, "sparsity": 0.03}}}
    found = orchestration.run(study | more, home.root).set_index("row").encoded_in
    assert found.to_dict() == {"pooled": "float32", "ps-cbm": "bfloat16 and float32"}
    study["datasets"] = {"d": dataset | {"extra_tests": {"x": str(write_images(tmp_path / "x", {"": 2}, seed=2))}}}
    assert orchestration.run(study, home.root).encoded_in.tolist() == ["bfloat16 and float32"]
