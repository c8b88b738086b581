"""Messages suggest a name only if it is close, and list all that are allowed."""

import pytest

import modinf_pymc as mi
from modinf_pymc.errors import suggest


@pytest.mark.parametrize(
    ("typed", "known", "meant"),
    [
        ("poison", ["poisson", "normal"], "poisson"),
        ("NORMAL", ["lognormal", "normal"], "normal"),
        ("trails", ["trials", "tails_up"], "trials"),
        ("negative binomal", ["binomial", "negative_binomial"], "negative_binomial"),
        ("bik", ["aic", "bic"], "bic"),
        ("ordnal", ["normal", "lognormal"], None),
        ("stderr", ["posterior", "score", "sd"], None),
        ("herd", ["period", "size"], None),
        ("beta_binomial", ["binomial", "negative_binomial"], None),
        ("x", ["y", "z"], None),
    ],
)
def test_only_a_close_name_is_suggested(typed, known, meant):
    hint = f"Did you mean {meant!r}? " if meant else ""
    assert suggest(typed, known) == f"{hint}Choose from: {', '.join(map(repr, known))}."


def test_through_public_calls():
    calls = [
        lambda: mi.Model("nominal"),
        lambda: mi.fit_ml(mi.Model("poisson", "y ~ herd"), {"y": [1, 2], "period": [1, 2]}),
        lambda: mi.check_derivation(mi.Model("poisson"), claims={"stdout": "1"}),
    ]
    for call in calls:
        with pytest.raises(mi.ModinfError, match="Choose from") as caught:
            call()
        assert "Did you mean" not in str(caught.value)


def test_a_long_list_is_whole_and_thousands_of_labels_are_counted():
    labels = [f"store {number}" for number in range(5000)]
    assert all(repr(label) in suggest("?", labels[:200]) for label in labels[:200])
    message = suggest("Store 4321", labels)
    assert message.startswith("Did you mean 'store 4321'? There are 5,000 to choose from")
    assert len(message) < 300
