"""Each method against scikit-learn, scipy, networkx or planted truth."""

import random
from collections import Counter
from itertools import product

import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import linear_sum_assignment
from scipy.special import gamma
from scipy.stats import chi2_contingency
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import olapkit
from olapkit import OlapError, mining
from olapkit.cli import main
from olapkit.mining.text import allocation, grouping, themes

RANDOM = random.Random(3)
KINDS = [RANDOM.choice("abc") for _ in range(240)]
WORDS = {kind: [f"{kind}{at}" for at in range(25)] + ["x1", "x2", "x3"] * 3 for kind in "abc"}
TEXTS = [" ".join(RANDOM.choices(WORDS[kind], k=RANDOM.randint(5, 14))) for kind in KINDS]
VECTORS = TfidfVectorizer().fit_transform(TEXTS).toarray()


def rows(result):
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


@pytest.fixture(scope="module")
def q(cube_from):
    return cube_from({"id": range(240), "kind": KINDS, "t": TEXTS}, key="id")


@pytest.fixture(scope="module")
def sms(reference_data):
    source = {"path": str(reference_data / "sms.tsv"), "names": ["label", "message"]}
    return olapkit.build({"facts": {"sms": {"source": source}}}).cube()


def test_tokens_keep_their_order(q):
    assert rows(mining.tokens(q, text="t", stop_words=["X1"])) == [
        (at, place, word)
        for at, text in enumerate(TEXTS)
        for place, word in enumerate((w for w in text.split() if w != "x1"), 1)
    ]


@pytest.mark.parametrize(("ngrams", "least"), [(1, 1), (3, 1), (2, 4)])
def test_terms_and_weights_are_scikit_learns(q, ngrams, least):
    theirs = {"ngram_range": (1, ngrams), "min_df": least, "stop_words": ["x2"]}
    ours = {"text": "t", "ngrams": ngrams, "min_documents": least, "stop_words": "x2"}
    model = TfidfVectorizer(**theirs)
    weights, names = model.fit_transform(TEXTS).todok(), model.get_feature_names_out()
    counts = CountVectorizer(**theirs).fit_transform(TEXTS).toarray()
    found = sorted(rows(mining.terms(q, **ours)))
    assert [row[:3] for row in found] == [
        *zip(names, counts.sum(0), (counts > 0).sum(0), strict=True)
    ]
    assert [row[3] for row in found] == pytest.approx(model.idf_)
    assert {row[:2]: row[2:] for row in rows(mining.tfidf(q, **ours))} == {
        (at, names[term]): (counts[at, term], pytest.approx(weight))
        for (at, term), weight in weights.items()
    }


def test_a_querys_levels_name_documents_and_a_repeated_text_counts_each_time(cube_from):
    q = cube_from(
        {"shop": ["n", "n", "n", "s", None], "t": ["red tea", "red tea", None, "tea", "z"]}
    )
    expected = [("n", "red", 2), ("n", "red tea", 2), ("n", "tea", 2), ("s", "tea", 1)]
    for query, options in [(q.by("shop"), {}), (q, {"document": "shop"})]:
        found = mining.tfidf(query, text="t", ngrams=2, **options)
        assert [row[:3] for row in rows(found)] == expected
        assert "2 rows" in found.summary


def test_distinctive_terms_have_scipys_g_test(q):
    sliced = mining.distinctive_terms(q.slice("kind", "b"), text="t", top=99)
    expected = {}
    for word in {word for text in TEXTS for word in text.split()}:
        cells = Counter((k == "b", word in t.split()) for k, t in zip(KINDS, TEXTS, strict=True))
        table = np.array([[cells[a, b] for b in (True, False)] for a in (True, False)])
        if np.linalg.det(table) > 1e-6:
            g2 = chi2_contingency(table, False, "log-likelihood").statistic
            expected[word] = (table[0, 0], pytest.approx(g2))
    assert {row[1]: (row[2], row[5]) for row in rows(sliced)} == expected
    grouped = rows(mining.distinctive_terms(q.by("kind"), text="t", top=99))
    assert [row[1:6] for row in grouped if row[0] == "b"] == [row[1:6] for row in rows(sliced)]
    with pytest.raises(OlapError, match="no other texts"):
        mining.distinctive_terms(q, text="t")


@pytest.mark.parametrize("kinds", ["ab", "abc"])
@pytest.mark.parametrize(
    ("algorithm", "steps"),
    [
        ("naive-bayes", (CountVectorizer(), MultinomialNB())),
        ("logistic", (TfidfVectorizer(), LogisticRegression(C=100))),
        ("svm", (TfidfVectorizer(), LinearSVC(random_state=0))),
    ],
)
def test_a_saved_classifier_predicts_as_scikit_learn(q, tmp_path, algorithm, steps, kinds):
    train = [at for at in range(40) if KINDS[at] in kinds]
    model = make_pipeline(*steps).fit([TEXTS[at] for at in train], [KINDS[at] for at in train])
    known = q.where(f"id < 40 and contains('{kinds}', kind)")
    options = {"algorithm": algorithm, "folds": 2, "save_model": tmp_path / "m"}
    mining.classify_text(known, text="t", target="kind", **options)
    found = mining.predict_text(q, model=tmp_path / "m").to_arrow()
    assert found["prediction"].to_pylist() == list(model.predict(TEXTS))
    if algorithm != "svm":
        expected = model.predict_proba(TEXTS).max(axis=1)
        assert found["probability"].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_each_fold_fits_its_own_vocabulary(q):
    """With one text held out at a time, the folds are known."""
    found = mining.classify_text(q.where("id < 30"), text="t", target="kind", folds=30, ngrams=2)
    chances = []
    for at in range(30):
        model = make_pipeline(CountVectorizer(ngram_range=(1, 2)), MultinomialNB())
        model.fit(TEXTS[:at] + TEXTS[at + 1 : 30], KINDS[:at] + KINDS[at + 1 : 30])
        chances.append(model.predict_proba([TEXTS[at]])[0, 0])
    thresholds = found.roc("a").to_arrow()["threshold"].drop_null().to_pylist()
    assert thresholds == pytest.approx(sorted(chances, reverse=True), abs=1e-12)


@pytest.mark.parametrize("stem", [False, True])
def test_copies_of_a_text_do_not_leak_into_the_test(cube_from, stem):
    texts = [
        form.format(at) for form in ("w{}", "w{}", "W{}", "w{}!", "(w{})") for at in range(100)
    ]
    q = cube_from({"t": texts, "y": [at % 2 for at in range(100)] * 5})
    assert mining.classify_text(q, text="t", target="y", stem=stem).metrics["accuracy"] < 0.6


def test_models_with_other_terms_are_compared_on_the_same_folds(q):
    plain, longer = (mining.classify_text(q, text="t", target="kind", ngrams=n) for n in (1, 2))
    difference = plain.metrics["accuracy"] - longer.metrics["accuracy"]
    assert dict(rows(plain.compare(longer)))["difference"] == pytest.approx(difference)
    assert plain.plot("confusion").data[0].type == "heatmap"
    with pytest.raises(OlapError, match="importance"):
        plain.plot("importance")
    with pytest.raises(OlapError, match="No term is left"):
        mining.classify_text(q, text="t", target="kind", min_documents=999)


def test_a_blank_text_is_no_document(cube_from):
    found = mining.terms(cube_from({"t": ["tea", "", " \u3000\n", None]}), text="t")
    assert rows(found) == [("tea", 1, 1, 1.0)]
    assert "3 rows" in found.summary


def test_topics_past_the_limit_are_refused(q, monkeypatch):
    monkeypatch.setattr(themes, "_MOST_WEIGHTS", 500)
    with pytest.raises(OlapError, match="the most is 500"):
        mining.topics(q, text="t", k=2)


def test_the_sms_file_is_read_as_it_is(sms, reference_data):
    lines = (reference_data / "sms.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
    expected = [tuple(part.strip() for part in line.split("\t")) for line in lines]
    assert rows(sms.drill_through("label", "message")) == expected


@pytest.mark.parametrize("algorithm", ["naive-bayes", "svm"])
def test_spam_is_told_from_ham(sms, algorithm):
    found = mining.classify_text(sms, text="message", target="label", algorithm=algorithm)
    assert found.metrics["tested"] == 5574
    assert found.metrics["accuracy"] >= 0.975


def test_clusters_are_the_planted_kinds(q):
    found = mining.cluster_text(q, text="t", k=3, show="members").to_arrow()
    assert adjusted_rand_score(KINDS, found["cluster"]) > 0.98
    for _, size, _, terms in rows(
        mining.cluster_text(q, text="t", k=3, stop_words=["x1", "x2", "x3"])
    ):
        (kind,) = {term[0] for term in terms}
        assert size == KINDS.count(kind)


@pytest.mark.parametrize("exact", [0, 10**9])
def test_lsa_is_numpys_decomposition(q, monkeypatch, exact):
    monkeypatch.setattr(grouping, "_EXACT_CELLS", exact)
    left, values, right = np.linalg.svd(VECTORS)
    options = {"text": "t", "k": 4, "algorithm": "lsa", "min_documents": 1}
    weights = [row[2] for row in sorted(rows(mining.topics(q, top=999, **options)))]
    assert np.abs(np.reshape(weights, (4, -1)) @ right[:4].T) == pytest.approx(np.eye(4), abs=1e-8)
    mixes = [row[2:6] for row in rows(mining.topics(q, show="documents", **options))]
    assert np.abs(mixes) == pytest.approx(np.abs(left[:, :4] * values[:4]), abs=1e-8)


def test_lda_finds_the_planted_topics_as_scikit_learn_does(q):
    counter = CountVectorizer()
    model = LatentDirichletAllocation(3, random_state=0).fit(counter.fit_transform(TEXTS))
    names = counter.get_feature_names_out()
    planted = np.array([[WORDS[kind].count(name) for name in names] for kind in "abc"])
    found = sorted(rows(mining.topics(q, text="t", k=3, top=999, min_documents=1)))
    ours = np.reshape([row[2] for row in found], (3, -1))
    assert ours.sum(axis=1) == pytest.approx(1)
    for other in (planted, model.components_):
        gaps = np.abs(ours[:, None] - other / other.sum(axis=1, keepdims=True)).sum(axis=2) / 2
        assert gaps[linear_sum_assignment(gaps)].max() < 0.15
    mains = mining.topics(q, text="t", k=3, show="documents").to_arrow()["topic"]
    assert adjusted_rand_score(KINDS, mains) > 0.95


def test_ldas_sampler_draws_from_the_enumerated_posterior():
    documents, terms = np.int32([0, 0, 1, 1]), np.int32([0, 1, 1, 2])

    def counts(topics):
        by_document, by_term = np.zeros((2, 2)), np.zeros((3, 2))
        np.add.at(by_document, (documents, topics), 1)
        np.add.at(by_term, (terms, topics), 1)
        return by_document, by_term

    def chance(topics):
        by_document, by_term = counts(list(topics))
        top = gamma(by_document + allocation.ALPHA).prod() * gamma(by_term + allocation.BETA).prod()
        return top / gamma(by_term.sum(axis=0) + 3 * allocation.BETA).prod()

    topics, seen = np.zeros(4, np.int32), Counter()
    state = counts(topics)
    for draws in np.random.default_rng(0).random((100_000, 4)):
        allocation._sweep(documents, terms, topics, *state, draws)
        seen[tuple(topics.tolist())] += 1
    states = list(product((0, 1), repeat=4))
    exact = np.array([chance(each) for each in states])
    assert [seen[each] / 1e5 for each in states] == pytest.approx(exact / exact.sum(), abs=0.02)


@pytest.mark.parametrize(("top", "least"), [(1, 0), (4, 0.5), (500, 0)])
def test_similar_documents_are_those_of_all_pairs(q, top, least):
    cosines, expected = (VECTORS @ VECTORS.T).round(12), []
    for at, own in enumerate(cosines):
        ranked = [o for o in np.argsort(-own, kind="stable") if o != at and own[o] > least]
        expected += [(at, other) for other in ranked[:top]]
    options = {"text": "t", "top": top, "min_similarity": least}
    found = rows(mining.similar_documents(q, **options))
    assert [row[:2] for row in found] == expected
    assert np.allclose([row[2] for row in found], [cosines[pair] for pair in expected])
    assert rows(mining.similar_documents(q, to=7, **options)) == [r for r in found if r[0] == 7]


def test_summaries_follow_networkxs_pagerank(q):
    found = rows(mining.summarize(q, text="t", document="kind", sentences=6, max_overlap=0.4))
    for kind in "abc":
        own = np.flatnonzero(np.array(KINDS) == kind)
        cosines = VECTORS[own] @ VECTORS[own].T * (1 - np.eye(len(own)))
        ranks, chosen = nx.pagerank(nx.from_numpy_array(cosines), tol=1e-13), []
        for at in sorted(ranks, key=ranks.get, reverse=True):
            if len(chosen) < 6 and all(cosines[at, other] <= 0.4 for other in chosen):
                chosen.append(at)
        assert [row[1:] for row in found if row[0] == kind] == [
            (at + 1, pytest.approx(ranks[at] * len(own)), TEXTS[own[at]]) for at in sorted(chosen)
        ]


@pytest.mark.parametrize(
    "call",
    [
        "tokens",
        "terms --ngrams 3",
        "tfidf",
        "distinctive-terms --group y",
        "classify-text --target y",
        "cluster-text --k 2",
        "topics --k 1",
        "similar-documents",
        "similar-documents --like word",
        "summarize",
    ],
)
@pytest.mark.parametrize("texts", [("...", "!"), ("the", "a"), ("tea", "tea"), ("", "")])
def test_texts_with_next_to_nothing_in_them_are_no_crash(tmp_path, call, texts):
    (tmp_path / "d.csv").write_text("t,y\n{},1\n{},2\n".format(*texts))
    name, *options = call.split()
    done = CliRunner().invoke(
        main, ["mine", name, str(tmp_path / "d.csv"), "--text", "t", *options]
    )
    assert done.exit_code == 0 or "Fix:" in done.output, done.exception
