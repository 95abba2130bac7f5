"""The cross-validated joint fit that all readers get, against scikit-learn and plain refits."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from psc_core import Context, PscError, internal
from psc_core.internal import folds_of_examples
from psc_maps.readers import blocks, leave_out, solvers, tf_idf, words
from psc_maps.readers.blocks import block_of
from psc_maps.readers.calibration import calibrate
from psc_maps.readers.folds import FoldFitter
from psc_maps.readers.outliers import without_outliers
from psc_maps.readers.problem import Problem
from psc_maps.readers.search import Term
from psc_maps.readers.tokens import Tokens
from psc_maps.ridge.path import ridge_path


def problem_of(targets, groups=None, **fields):
    targets = targets.reshape(len(targets), -1).astype(float)
    groups = (np.arange(len(targets)) if groups is None else groups).astype(str)
    defaults = {"weights": np.ones(len(targets)), "folds": folds_of_examples(groups, 5)}
    indices = np.arange(len(targets))
    return Problem(indices=indices, targets=targets, groups=groups, **defaults | fields)


def block(matrix, name=""):
    return block_of("test", name, matrix, np.ones(matrix.shape[0], bool))


def tuned(problem, *matrices):
    """Return the folds, and each one's mixture of the matrices."""
    folds = FoldFitter(problem, with_everything=False)
    mixtures = [training.copying() for training in folds.training_sets]
    for matrix in matrices:
        mixtures = list(folds.extend("test", mixtures, [lambda matrix=matrix: block(matrix)]))
    return folds, [mixture.rebalanced() for mixture in mixtures]


def out_of_fold(problem, *matrices):
    folds, mixtures = tuned(problem, *matrices)
    return folds.score(iter(mixtures)).scores


def side_by_side(terms):
    """Return the features on which a ridge with the penalty 1 is the joint fit of the terms."""
    return np.hstack([t.weight**0.5 * t.block.times(np.eye(t.block.width)) for t in terms])


def test_a_few_huge_values_do_not_hide_what_the_others_follow():
    draw = np.random.default_rng(0)
    shares = []
    for _ in range(5):
        features = draw.standard_normal((300, 30))
        costs = np.exp(2 * features[:, 0] + 3 * draw.standard_normal(300))
        scores = out_of_fold(problem_of(costs), features)[:, 0]
        shares.append(
            spearmanr(scores, costs).statistic / spearmanr(features[:, 0], costs).statistic
        )
    assert np.mean(shares) > 0.65


def test_an_ordinary_number_is_not_clipped():
    draw = np.random.default_rng(0)
    lengths = draw.exponential(50, (1000, 1))
    for targets in (lengths, lengths.clip(max=10), (lengths > 200) * lengths):
        assert without_outliers(targets, np.ones(1000, bool)) is targets


@pytest.fixture
def large(monkeypatch):
    """Treat a few hundred examples as too many to tune on, and to solve exactly."""
    monkeypatch.setattr(leave_out, "MAX_TUNING_EXAMPLES", 80)
    monkeypatch.setattr(blocks, "MAX_GRAM_EXAMPLES", 100)
    monkeypatch.setattr(solvers, "MAX_GRAM_EXAMPLES", 100)


@pytest.mark.parametrize("solver", [solvers.ExactSolver, solvers.IterativeSolver])
def test_a_joint_fit_is_scikit_learns_ridge_on_the_features_side_by_side(solver):
    generator = np.random.default_rng(0)
    dense = generator.normal(30, 2, (60, 80)).astype("f")
    counts = generator.poisson(0.5, (60, 9)).astype(float)
    targets = generator.normal(1, 1, (60, 2))
    weights = generator.uniform(0.5, 2, 60) * (np.arange(60) % 4 > 0)
    terms = [Term(block(dense), 3.0), Term(block(sparse.csr_array(counts)), 0.2)]
    features = np.hstack(
        [
            StandardScaler().fit_transform(dense) * np.sqrt(3 / 80),
            counts * terms[1].block.scale * np.sqrt(0.2),
        ]
    )
    expected = Ridge(1).fit(features, targets, weights).predict(features)
    np.testing.assert_allclose(solver(terms, targets).fit(weights), expected, atol=1e-3)


@pytest.mark.parametrize("width", [4, 70], ids=["narrow", "wide"])
def test_tuning_sees_the_errors_of_refits_that_leave_out_each_group(width):
    generator = np.random.default_rng(0)
    text, streams = generator.normal(size=(60, 50)), generator.normal(size=(60, width))
    targets = np.column_stack([text[:, :9].sum(1) + streams.sum(1), streams[:, 0]])
    groups = generator.integers(20, size=60)
    problem = problem_of(targets, groups, weights=generator.uniform(0.5, 2, 60))
    _, [mixture, *_] = tuned(problem, text, streams)
    assert len(mixture.terms) == 2
    rows, weights = mixture.sample.rows, mixture.sample.weights
    features, targets, groups = side_by_side(mixture.terms)[rows], targets[rows], groups[rows]
    for group in set(groups):
        others = groups != group
        ridge = Ridge(1).fit(features[others], targets[others], weights[others])
        expected = targets[~others] - ridge.predict(features[~others])
        np.testing.assert_allclose(mixture.errors[~others], expected, atol=1e-5)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_folds_targets_change_nothing_in_its_own_scores(classes, is_large, request):
    if is_large:
        request.getfixturevalue("large")
    generator = np.random.default_rng(0)
    text, streams = generator.normal(size=(150, 90)), generator.normal(size=(150, 6))
    targets = {0: streams[:, :2], 2: streams[:, :1] > 0, 3: np.eye(3)[streams[:, :3].argmax(1)]}
    problem = problem_of(targets[classes], np.arange(150) // 3, classes=classes)
    if not classes:
        problem = replace(problem, copies=generator.normal(size=(150, 2, 2)))
    in_fold = problem.folds == 2
    changed = np.where(in_fold[:, None], problem.targets[::-1], problem.targets)
    before = out_of_fold(problem, text, streams)
    after = out_of_fold(replace(problem, targets=changed), text, streams)
    np.testing.assert_array_equal(before[in_fold], after[in_fold])
    assert not np.allclose(before[~in_fold], after[~in_fold])


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_thousands_of_useless_columns_do_not_drown_a_few_good_ones(order):
    generator = np.random.default_rng(0)
    matrices = [generator.normal(size=(200, width)) for width in (3, 3000, 40)]
    targets = matrices[0][:, 0] + 0.5 * generator.normal(size=200)
    scores = out_of_fold(problem_of(targets), *(matrices[index] for index in order))
    assert np.mean(np.square(scores[:, 0] - targets)) < 1.15 * np.var(targets - matrices[0][:, 0])


def test_coins_that_groups_share_are_ranked_at_chance_within_folds():
    generator = np.random.default_rng(0)
    groups = np.arange(120) // 3
    streams = generator.normal(size=(40, 20))[groups] + 0.1 * generator.normal(size=(120, 20))
    aurocs = []
    for _ in range(40):
        problem = problem_of((generator.random(40) < 0.5)[groups], groups, classes=2)
        scores = out_of_fold(problem, streams)
        for in_fold in (problem.folds == fold for fold in range(5)):
            if np.ptp(problem.targets[in_fold]):
                aurocs.append(roc_auc_score(problem.targets[in_fold], scores[in_fold]))
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.05)


def test_a_wide_copy_is_learnt_from_few_examples():
    generator = np.random.default_rng(0)
    copies = generator.normal(size=(50, 2, 384))
    targets = 0.7 * copies[:, 1] + 0.1 * generator.normal(size=(50, 384))
    problem = problem_of(targets, copies=copies)
    folds, mixtures = tuned(problem, copies.reshape(50, -1))
    assert mixtures[0].copy_weights == pytest.approx([0, 0.7], abs=0.01)
    scores = folds.score(iter(mixtures)).scores
    assert np.mean(np.square(scores - targets)) < 0.011


def test_a_large_problem_is_tuned_on_a_sample_but_learns_from_every_example(large):
    generator = np.random.default_rng(0)
    streams = generator.normal(size=(1500, 100))
    targets = streams.sum(1) / 10 + generator.normal(size=1500)
    scores = out_of_fold(problem_of(targets), streams)
    # The noise alone gives 1, and the best fit on the sample alone gives about 1.65.
    assert np.mean(np.square(scores[:, 0] - targets)) < 1.25


def test_constant_features_and_a_class_that_a_fold_lacks_give_the_base_rate():
    truths = np.arange(40) < 4
    constants = np.full((40, 3), 7.0)
    scores = out_of_fold(problem_of(truths, classes=2), constants, sparse.csr_array(constants))
    assert ((expit(scores) > 0.02) & (expit(scores) < 0.2)).all()


@pytest.mark.parametrize(
    ("matrix", "message"), [(np.ones(5), "a row for each"), (np.full((5, 1), np.nan), "hold NaN")]
)
def test_unusable_features_are_refused(matrix, message):
    with pytest.raises(PscError, match=message):
        block(matrix)


def test_calibration_agrees_with_a_logistic_regression_and_never_reverses_a_ranking():
    generator = np.random.default_rng(0)
    scores, weights = generator.normal(3, 0.1, (4000, 1)), generator.uniform(0.5, 1.5, 4000)
    truths = 1.0 * (generator.random((4000, 1)) < expit(10 * scores - 31))
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(scores - 3, truths[:, 0], weights)
    slope, offset = calibrate(scores, truths, weights, 2)
    logits = slope * scores[:, 0] + offset
    np.testing.assert_allclose(logits, expected.decision_function(scores - 3), atol=0.05)
    slope, _ = calibrate(-scores, truths, weights, 2)
    assert slope > 0


def test_the_tuning_table_gives_scikit_learns_auroc():
    generator = np.random.default_rng(0)
    truths = generator.random(80) < 0.3
    folds = FoldFitter(problem_of(truths, classes=2), with_everything=True)
    everything = folds.training_sets[-1]
    scores = generator.normal(size=(80, 1)) + truths[:, None]
    measured = everything.measure(everything.blank.errors - scores)
    assert measured == ("auroc", pytest.approx(roc_auc_score(truths, scores)))


@pytest.mark.parametrize("width", [5, 80])
def test_the_ridge_path_agrees_with_scikit_learn(width):
    generator = np.random.default_rng(0)
    x, y = generator.normal(3, 2, (60, width)).astype("f"), generator.normal(1, 1, (60, 2))
    blocks = [(x[start : start + 15], y[start : start + 15]) for start in range(0, 60, 15)]
    scaled = StandardScaler().fit(x[:45]).transform(x)
    for fit in list(ridge_path(iter(blocks[:3]), iter(blocks[3:])))[4:10]:
        expected = Ridge(fit.penalty * width).fit(scaled[:45], y[:45]).predict(scaled[45:])
        assert fit.validation_error == pytest.approx(np.square(expected - y[45:]).mean(), abs=1e-4)
        np.testing.assert_allclose(x[45:] @ fit.weights + fit.bias, expected, atol=1e-4)


def test_the_tokens_are_the_tf_idf_of_all_that_are_visible_and_of_the_latest():
    documents = np.random.default_rng(0).integers(30, size=(4, 40)).tolist()
    texts = [tokens[:length] for tokens in documents for length in (5, 25, 40)]
    examples = SimpleNamespace(
        contexts=lambda: (Context(tokens, "", "") for tokens in texts),
        training=np.ones(12, bool),
        places=lambda: {"turn": np.zeros(12)},
    )
    [(_, matrix)] = Tokens().features(examples)
    reference = TfidfVectorizer(analyzer=list, sublinear_tf=True, min_df=2)
    visible = reference.fit(documents).transform(texts).toarray()
    latest = reference.fit_transform([tokens[-16:] for tokens in texts]).toarray()
    expected = visible @ visible.T + latest @ latest.T
    np.testing.assert_allclose(matrix @ (matrix.T @ np.eye(12)), expected, atol=1e-9)


def test_running_sums_give_the_tf_idf_of_each_whole_text():
    pieces = ["a b a ", "c a ", "d d b ", "b c ", "c c e ", "a d ", "e e f ", "a "]
    starts, training = np.isin(range(8), [0, 3, 5, 6]), np.arange(8) < 6
    whole = []
    for piece, start in zip(pieces, starts, strict=True):
        whole.append(piece if start else whole[-1] + piece)
    reference = TfidfVectorizer(analyzer=str.split, sublinear_tf=True, min_df=2)
    expected = reference.fit([whole[2], whole[4], whole[5]]).transform(whole).toarray()
    matrix = tf_idf.running_tf_idf(tf_idf.count_terms(iter(pieces), str.split), starts, training)
    products = matrix @ (matrix.T @ np.eye(8))
    np.testing.assert_allclose(products, expected @ expected.T, atol=1e-9)
    assert internal.words_of("潮 365") == words.terms("潮 365")[:2]
    assert "#000" in words.terms("潮 365")


def test_words_can_tell_texts_apart_by_their_case_and_their_last_space():
    def contexts():
        return (Context([1], "p", "x", text) for text in ["Stop. ", "STOP. ", "Stop.\t"] * 4)

    examples = SimpleNamespace(
        contexts=contexts, training=np.ones(12, bool), places=lambda: {"turn": np.zeros(12)}
    )
    [(_, matrix)] = words.Words().features(examples)
    assert np.linalg.matrix_rank(matrix @ np.eye(matrix.shape[1])) == 3
