"""The text methods on the SMS Spam Collection, and on ten times as many messages.

OLAPKIT_REFERENCE_DATA=FOLDER python -m benchmarks.text [--rivals]

The larger input joins the first half of one message to the second half of another of its class.
Each time includes reading the rows from the warehouse. The rivals are scikit-learn's pipelines on
a list of strings, with their own tokens.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import KMeans
from sklearn.decomposition import LatentDirichletAllocation, TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline

import olapkit
from benchmarks.harness import timed
from olapkit import mining

PRUNED = {"stop_words": "english", "min_df": 2}
CALLS = {
    "tokens": ("tokens", {}),
    "terms, stemmed, with bigrams": ("terms", {"stem": True, "ngrams": 2}),
    "tfidf": ("tfidf", {}),
    "distinctive_terms": ("distinctive_terms", {"group": "label"}),
    "classify_text, 10 folds": ("classify_text", {"target": "label"}),
    "cluster_text": ("cluster_text", {}),
    "topics, LDA": ("topics", {}),
    "topics, LSA": ("topics", {"algorithm": "lsa"}),
    "similar_documents, for each": ("similar_documents", {}),
    "summarize": ("summarize", {}),
}
RIVALS = {
    "tfidf": lambda x, y: TfidfVectorizer(stop_words="english").fit_transform(x),
    "classify_text, 10 folds": lambda x, y: cross_val_score(
        make_pipeline(CountVectorizer(), MultinomialNB()), x, y, cv=10
    ),
    "cluster_text": lambda x, y: make_pipeline(TfidfVectorizer(**PRUNED), KMeans(n_init=10)).fit(x),
    "topics, LDA": lambda x, y: make_pipeline(
        CountVectorizer(**PRUNED), LatentDirichletAllocation(8)
    ).fit(x),
    "topics, LSA": lambda x, y: make_pipeline(TfidfVectorizer(**PRUNED), TruncatedSVD(8)).fit(x),
    "similar_documents, for each": lambda x, y: (
        NearestNeighbors(metric="cosine")
        .fit(TfidfVectorizer(stop_words="english").fit_transform(x))
        .kneighbors()
    ),
}


def enlarged(rows: list[list[str]]) -> list[list[str]]:
    generator, made = random.Random(0), []
    for label in ("ham", "spam"):
        own = [text.split() for each, text in rows if each == label]
        for first in own * 10:
            second = generator.choice(own)
            made.append([label, " ".join(first[: len(first) // 2] + second[len(second) // 2 :])])
    return made


def measure(rows: list[list[str]], path: Path, rivals: bool) -> None:
    labels, texts = map(list, zip(*rows, strict=True))
    pq.write_table(pa.table({"label": labels, "message": texts}), path)
    with olapkit.open(path) as warehouse:
        q, few = warehouse.cube(), warehouse.cube().where("length(message) = 150")
        for title, (name, options) in CALLS.items():
            getattr(mining, name)(few, text="message", **options)
            seconds, result = timed(getattr(mining, name), q, text="message", **options)
            line = f"{len(rows):,} messages, {title}: {seconds:.2f} s"
            if rivals and title in RIVALS:
                line += f"; scikit-learn {timed(RIVALS[title], texts, labels)[0]:.2f} s"
            if name == "classify_text":
                model = result.model
                if path.stem == "real":  # the halves of the larger input repeat across folds
                    line += f"; accuracy {result.metrics['accuracy']:.2%}"
            print(line, flush=True)
        seconds, _ = timed(mining.predict_text, q, model=model)
        print(f"{len(rows):,} messages, predict_text: {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rivals", action="store_true", help="time them on the real messages")
    rivals = parser.parse_args().rivals
    with Path(os.environ["OLAPKIT_REFERENCE_DATA"], "sms.tsv").open(encoding="utf-8") as file:
        rows = [line.rstrip("\n").split("\t") for line in file]
    with tempfile.TemporaryDirectory() as folder:
        measure(rows, Path(folder, "real.parquet"), rivals)
        measure(enlarged(rows), Path(folder, "large.parquet"), False)


if __name__ == "__main__":
    main()
