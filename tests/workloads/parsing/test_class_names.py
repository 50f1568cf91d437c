import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from open_clip import IMAGENET_CLASSNAMES
from timm.data import ImageNetInfo

from workloads.banks.joining import names_in_bank
from workloads.parsing.class_names import match_names, spoken, spoken_at_release


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [
        ("001.Black_footed_Albatross", "black footed albatross", True),
        ("Black-footed Albatross", "001.Black_footed_Albatross", True),
        ("ApplyEyeMakeup", "apply eye makeup", True),
        ("colts_foot", "colt's foot", True),
        ("cafe\u0301", "Café", True),
        ("707_320", "707-320", True),
        ("707-320", "320", False),
        ("1-11", "11-1", False),
        ("crane(bird)", "crane(machine)", False),
        ("crane(bird)", "crane", False),
        ("n02012849", "crane(machine)", False),
        ("n02012849", "crane(wading)", False),
        ("n02012849", "Crane (bird)", True),
        ("n02113186", "cardigan(cloth)", False),
        ("3 wood", "wood", False),
        ("A-", "A", False),
        ("C++", "C", False),
        ("007", "7", False),
    ],
)
def test_which_names_are_one_class(ours, theirs, same):
    assert match_names([ours], [theirs]) == ({ours: theirs} if same else {})


def test_names_are_spoken_as_a_person_would():
    names = ["001.Black_footed_Albatross", "ApplyEyeMakeup", "707-320", "n01440764", "missile #2", "iPod"]
    assert spoken(names) == ("Black footed Albatross", "Apply Eye Makeup", "707-320", "tench", "missile", "iPod")
    assert (spoken(["0_cat", "1_dog"]), spoken(["20_mph", "30_mph"])) == (("cat", "dog"), ("20 mph", "30 mph"))


def test_wordnet_ids_find_their_classes_in_both_of_imagenets_vocabularies(reference):
    info = ImageNetInfo()
    ids, published = info.label_names(), (reference / "data/banks/ImageNet_classes.txt").read_text().splitlines()
    found = match_names(ids, published)
    assert len(set(found.values())) == 1000
    odd = {
        "n02012849": "crane(bird)",
        "n03126707": "crane(machine)",
        "n04008634": "projectile",
        "n04355933": "sunglass",
    }
    assert found.items() >= odd.items()
    assert (
        sum(name == info.label_name_to_description(wnid).partition(",")[0].lower() for wnid, name in found.items())
        >= 988
    )
    assert names_in_bank("bank", ids, sorted(set(IMAGENET_CLASSNAMES))) == dict(
        zip(ids, IMAGENET_CLASSNAMES, strict=True)
    )


NAMES = st.lists(st.text("aAb_ -.1(", min_size=1, max_size=5), unique=True, max_size=6)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(NAMES, NAMES, st.randoms(use_true_random=False))
def test_matching_is_one_to_one_keeps_equal_names_and_owes_nothing_to_order(classes, names, chance):
    found = match_names(classes, names)
    assert len(set(found.values())) == len(found)
    assert all(found[name] == name for name in set(classes) & set(names))
    assert match_names(chance.sample(classes, len(classes)), chance.sample(names, len(names))) == found


@pytest.mark.parametrize(
    ("names", "said", "as_before"),
    [
        ("n02085620-Chihuahua n01440764_tench great_auk_(n01234567)", "Chihuahua|tench|great auk", False),
        ("003_wren 017_BlueJay", "wren|Blue Jay", False),
        ("1_finger 2_fingers", "1 finger|2 fingers", False),
        ("0_fist 1_finger 2_fingers 3_palm 4_ok", "fist|1 finger|2 fingers|palm|ok", False),
        ("001_berry 002_berries", "001 berry|002 berries", False),
        ("050_mph 100_mph", "050 mph|100 mph", True),
        ("001.missile 002.cat 003.missile", "missile|cat|missile", True),
        ("0_E 1_S 2_Y 3_pin 4_pine", "E|S|Y|pin|pine", True),
        ("100_dollars 500_euros", "100 dollars|500 euros", True),
    ],
)
def test_an_identifier_is_not_spoken_and_a_count_is(names, said, as_before):
    assert spoken(names.split()) == tuple(said.split("|"))
    assert (spoken_at_release(names.split()) == spoken(names.split())) == as_before


def test_names_join_without_their_identifiers_but_never_across_counts_or_ids():
    assert match_names(["n02085620-Chihuahua", "n01440764_tench"], ["chihuahua", "n01440764"]) == {
        "n02085620-Chihuahua": "chihuahua",
        "n01440764_tench": "n01440764",
    }
    assert match_names(["n02012849_crane"], ["n03126707_crane"]) == {}
    assert match_names(["1_finger", "2_fingers"], ["0_fingers", "1_finger"]) == {"1_finger": "1_finger"}
    assert len(match_names(["1_finger", "2_fingers"], ["finger", "fingers"])) == 2


PROJECTILE, MISSILE, SUNGLASS, RED_PANDA = "n04008634", "n03773504", "n04355933", "n02509815"


@pytest.mark.parametrize(
    ("bank", "expected"),
    [
        (["missile", "projectile", "red panda"], {PROJECTILE: "projectile", RED_PANDA: "red panda"}),
        (["sunglass", "sunglasses", "red panda"], {SUNGLASS: "sunglass", RED_PANDA: "red panda"}),
        (["missile #1", "missile #2"], {MISSILE: "missile #1", PROJECTILE: "missile #2"}),
        (["sunglasses #1", "sunglasses #2"], {SUNGLASS: "sunglasses #1"}),
        (["missile", "sunglasses"], {"projectile": "missile", "missile": "missile", "sunglass": "sunglasses"}),
        (["crane(bird)", "crane(machine)"], {"n03126707": "crane(machine)"}),
        (["maillot(tank suit)", "maillot(tights for dancers)"], {"n03710637": "maillot(tights for dancers)"}),
    ],
)
def test_a_subset_of_imagenet_joins_where_its_vocabularies_merge_classes(bank, expected):
    assert names_in_bank("bank", list(expected), bank) == expected
