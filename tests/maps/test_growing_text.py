"""The readers of the text, on conversations whose template rewrites the end of the history."""

from types import SimpleNamespace

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from psc_core import Context
from psc_maps import load_autoencoder
from psc_maps.features.context import TextEmbedder, VisibleText
from psc_maps.readers import tf_idf, words
from psc_maps.readers.growing_text import GrowingText

VOCABULARY = ["tide", "tides", "salt", "rope", "gull", "fog", "noon", "berth", "keel"]


def conversation(seed, turns):
    """The visible text at two boundaries of each turn. Only the latest turn has its reasoning."""
    draw = np.random.default_rng(seed)

    def sentence():
        return " ".join(draw.choice(VOCABULARY[seed % 3 : seed % 3 + 7], 4)) + ". "

    history = "Be brief. " * 20
    for turn in range(turns):
        history += sentence()
        reasoning, answer = sentence(), sentence()
        yield turn, history + reasoning
        yield turn, history + reasoning + answer
        history += answer


def test_the_running_tf_idf_is_that_of_each_whole_text():
    conversations = [list(conversation(seed, 5)) for seed in range(4)]
    turns, texts = zip(*(row for rows in conversations for row in rows), strict=True)
    visible = GrowingText()
    pieces = [
        piece
        for text, is_later in zip(texts, np.diff(turns, prepend=0) > 0, strict=True)
        for piece in visible.new_pieces(text, is_later)
    ]
    added = visible.counts_by_row(tf_idf.count_terms(pieces, str.split))
    matrix = tf_idf.running_tf_idf(added, np.array(visible.starts_text), np.ones(40, bool))

    reference = TfidfVectorizer(analyzer=str.split, sublinear_tf=True, min_df=2)
    reference.fit(" ".join(text for _, text in rows) for rows in conversations)
    expected = reference.transform(texts).toarray()
    np.testing.assert_allclose(matrix @ (matrix.T @ np.eye(40)), expected @ expected.T, atol=1e-9)


def test_the_reader_of_words_does_not_read_the_history_at_every_turn(monkeypatch):
    turns, texts = zip(*conversation(0, 60), strict=True)
    examples = SimpleNamespace(
        contexts=lambda: (Context([1], "", "", text) for text in texts),
        training=np.ones(len(texts), bool),
        places=lambda: {"turn": np.array(turns)},
    )
    sizes, real = [], words.terms
    monkeypatch.setattr(words, "terms", lambda text: sizes.append(len(text)) or real(text))
    list(words.Words().features(examples))
    assert sum(sizes) < 3 * len(texts[-1])


def test_the_sentences_vectors_are_the_means_of_each_whole_text():
    texts = [text for seed in range(2) for _, text in conversation(seed, 4)]
    autoencoder = load_autoencoder("hashed")
    contexts = [VisibleText("p", "q", text + "Unseen. ", len(text)) for text in texts]
    for text, vectors in zip(
        texts, TextEmbedder(autoencoder).embed_contexts(contexts), strict=True
    ):
        embedded = autoencoder.encode([f"{sentence}." for sentence in text.split(". ")[:-1]])
        recency = 0.7 ** np.arange(len(embedded))[::-1]
        np.testing.assert_allclose(vectors[2], np.average(embedded, 0, recency), atol=1e-6)
        np.testing.assert_allclose(vectors[3], embedded.mean(0), atol=1e-6)
