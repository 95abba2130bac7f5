from psc_core import check_decoder


def test_the_lens_keeps_the_contract():
    guesses = check_decoder("logit-lens", {"words": 3})
    assert all(len(guess.split()) == 3 for guess in guesses)
