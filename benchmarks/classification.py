"""Classification beside scikit-learn.

python -m benchmarks.classification accuracy [NAME...]     needs OLAPKIT_REFERENCE_DATA
python -m benchmarks.classification counts DB [NAME...]    DB is TPC-H, built as for navigation
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.tree import DecisionTreeClassifier

import olapkit
from benchmarks.harness import summary, timed
from olapkit import mining
from olapkit.mining.classification.validation import Validation

UCI = {
    "vote": ("vote.csv", "party"),
    "car": ("car.csv", "class"),
    "mushroom": ("mushroom.csv.gz", "class"),
    "adult": ("adult.csv.gz", "income"),
}
ALPHAS = (0.0001, 0.0003, 0.001, 0.003, 0.01)
TARGET = "return_flag"
CATEGORIES = ["status", "ship_mode", "priority", "customer.segment"]
NUMBERS = ["l_quantity", "l_extendedprice", "l_discount", "ship_date.year"]


class MixedBayes:
    """scikit-learn's two naive Bayes models, joined: one for categories, and one for numbers."""

    def fit(self, frame, y):
        self.numbers = list(frame.select_dtypes("number"))
        self.members = {name: None for name in frame if name not in self.numbers}
        codes = []
        for name in self.members:
            found, self.members[name] = pd.factorize(frame[name], use_na_sentinel=False)
            codes.append(found)
        sizes = [len(each) + 1 for each in self.members.values()]
        self.counted = CategoricalNB(min_categories=sizes).fit(np.column_stack(codes), y)
        self.normal = self.numbers and GaussianNB().fit(frame[self.numbers], y)
        return self

    def predict(self, frame):
        codes = [each.get_indexer(frame[n]) % (len(each) + 1) for n, each in self.members.items()]
        logs = self.counted.predict_joint_log_proba(np.column_stack(codes))
        if self.normal:
            logs += self.normal.predict_joint_log_proba(frame[self.numbers])
            logs -= self.counted.class_log_prior_
        return self.counted.classes_[logs.argmax(axis=1)]


def accuracy(*names: str) -> None:
    """10-fold accuracy on the same folds. The rival's tree has the best pruning in hindsight."""
    for name in names or UCI:
        file, target = UCI[name]
        path = Path(os.environ["OLAPKIT_REFERENCE_DATA"], "uci", file)
        q = olapkit.build({"facts": {name: {"source": {"path": str(path), "header": 1}}}}).cube()
        frame = pd.read_csv(path, na_values="?").dropna(subset=target)
        y = pd.factorize(frame.pop(target), sort=True)[0]
        folds, x = list(Validation("k-fold", 10, 0, 0).splits(y)), pd.get_dummies(frame)
        x = ((x - x.mean()) / x.std()).where(x.nunique() > 2, x, axis=1).to_numpy(float)

        def rival(model, x=x, y=y, folds=folds):
            return np.mean(cross_val_predict(model, x, y, cv=folds) == y)

        trees = (DecisionTreeClassifier(criterion="entropy", random_state=0) for _ in ALPHAS)
        pruned = max(rival(t.set_params(ccp_alpha=a)) for t, a in zip(trees, ALPHAS, strict=True))
        hits = sum(
            np.sum(MixedBayes().fit(frame.iloc[a], y[a]).predict(frame.iloc[b]) == y[b])
            for a, b in folds
        )
        rivals = {
            "c45": pruned,
            "id3": rival(DecisionTreeClassifier(criterion="entropy", random_state=0)),
            "cn2": pruned,
            "ripper": pruned,
            "naive-bayes": hits / len(y),
            "bayesian-network": hits / len(y),
            "logistic": rival(LogisticRegression(max_iter=1000)),
        }
        for algorithm, theirs in rivals.items():
            seconds, ours = timed(mining.classify, q, target=target, algorithm=algorithm)
            found = ours.metrics["accuracy"]
            print(
                f"{name} {algorithm}: {found:.2%}, rival {theirs:.2%}; {seconds:.1f} s", flush=True
            )


def exported(
    q: olapkit.Query, target: str = TARGET, *, ordered: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """Numbers leave as doubles, which spares pandas the slow decimals."""
    columns = {f"c{at}": name for at, name in enumerate(CATEGORIES)}
    columns |= {f"n{at}": f"CAST({name} AS DOUBLE)" for at, name in enumerate(NUMBERS)}
    rows = q.drill_through(y=target, **columns)
    frame = (rows if ordered else rows.unordered()).to_pandas()
    y = frame.pop("y")
    return frame, y.to_numpy() if y.dtype == float else pd.factorize(y, sort=True)[0]


def ours(q: olapkit.Query, algorithm: str, **settings) -> mining.Classifier:
    asked = {"target": TARGET, "features": CATEGORIES + NUMBERS, "validation": "none"}
    return mining.classify(q, algorithm=algorithm, **asked, **settings).model


def counts(db: str, *names: str) -> None:
    """One fit on all rows. The rival exports, codes each category as one integer, and fits."""
    facts = olapkit.open(db, log_usage=False).cube()

    def coded(frame):
        return frame.apply(lambda c: pd.factorize(c, sort=True)[0] if c.name[0] == "c" else c)

    def tree(q):
        frame, y = exported(q)
        model = DecisionTreeClassifier(criterion="entropy", max_depth=5).fit(coded(frame), y)
        return lambda rows: model.predict(coded(rows))

    rivals = {"naive-bayes": lambda q: MixedBayes().fit(*exported(q)).predict, "c45": tree}
    frame, y = exported(facts.where("l_orderkey % 100 = 1"))
    for name in names or rivals:
        settings = {"max_depth": 5} if name == "c45" else {}
        ours(facts.where("l_orderkey < 9999"), name, max_rows=0, **settings)
        their_time, predict = timed(rivals[name], facts)
        our_time, model = timed(ours, facts, name, **settings)
        rows = frame.set_axis([each.name for each in model.features], axis=1)
        hits = np.mean(model.scores(model.converted(rows)).argmax(axis=1) == y)
        their_hits = np.mean(predict(frame) == y)
        assert hits > their_hits - 0.005, (hits, their_hits)
        print(summary(name, [their_time], [our_time]), f"; accuracy {hits:.4f}, {their_hits:.4f}")


if __name__ == "__main__":
    {"accuracy": accuracy, "counts": counts}[sys.argv[1]](*sys.argv[2:])
