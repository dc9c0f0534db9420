import tomllib
from pathlib import Path

import pytest

import fusecheck
from fusecheck.backends import driver_named
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.features import listed_feature, nearest_feature, present_features


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("op:Sum", "op:sum"),
        ("op:transpose", "op:permute"),
        ("op:add_", "op:add"),
        ("op:expand", "layout:expanded"),
        ("dtype:torch.BFloat16", "dtype:half"),
        ("Layout:Gapped", "layout:gapped"),
    ],
)
def test_other_spellings_mean_the_listed_feature(text, feature):
    assert (listed_feature(text), nearest_feature(text)) == (feature, None)


@pytest.mark.parametrize(
    ("text", "feature"), [("op:summ", "op:sum"), ("layout:gaped", "layout:gapped")]
)
def test_a_slip_is_kept_and_has_a_nearest_feature(text, feature):
    assert (listed_feature(text), nearest_feature(text)) == (text, feature)


def test_features_of_generated_cases_and_shipped_issues_are_listed_as_they_are():
    vocabulary = driver_named("nvfuser").vocabulary()
    features = set().union(*(present_features(campaign_case(0, i, vocabulary)) for i in range(60)))
    shipped = tomllib.loads((Path(fusecheck.__file__).parent / "known/issues.toml").read_text())
    features.update(name for issue in shipped["issue"] for name in issue.get("features", ()))
    assert {name for name in features if listed_feature(name) != name} == set()
    assert {name.partition(":")[0] for name in features if nearest_feature(name)} <= {"hazard"}
