"""Which package of Python's standard library does a paragraph of documentation come from?

The words are hashed into 2¹⁸ columns. One model is fitted to all the paragraphs, and another
learns from a stream of batches. The text is the docstrings of the Python that runs the script.

    python examples/text_classes.py
"""

import ast
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import log_loss

import fastreg

PACKAGES = ["asyncio", "email", "http", "importlib", "logging", "unittest", "urllib", "xml"]
BATCH_ROWS = 250


def paragraphs(package: str) -> Iterator[str]:
    for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                yield from filter(None, (ast.get_docstring(node) or "").split("\n\n"))


def main() -> None:
    package_of = {text: package for package in PACKAGES for text in paragraphs(package)}
    texts = np.random.default_rng(0).permutation(np.array(list(package_of), dtype=object))
    hasher = HashingVectorizer(n_features=1 << 18, alternate_sign=False)
    X, y = hasher.transform(texts), np.array([package_of[text] for text in texts])
    n_seen = len(y) * 4 // 5

    whole = fastreg.GradientDescentClassifier(alpha=0.02, random_state=0)
    whole.fit(X[:n_seen], y[:n_seen])
    streamed = fastreg.GradientDescentClassifier(alpha=0.02, random_state=0)
    for start in range(0, n_seen, BATCH_ROWS):
        rows = slice(start, min(start + BATCH_ROWS, n_seen))
        streamed.partial_fit(X[rows], y[rows], classes=PACKAGES)

    print(f"{n_seen:,} paragraphs to learn from, and {len(y) - n_seen:,} held out\n")
    for title, model in ("fit", whole), ("partial_fit, one pass", streamed):
        loss = log_loss(y[n_seen:], model.predict_proba(X[n_seen:]))
        print(f"{title:22} accuracy {model.score(X[n_seen:], y[n_seen:]):.1%}, log loss {loss:.2f}")
    print()
    for question in ("Cancel the future when the event loop closes", "Decode a MIME header"):
        print(f"{question!r} is from {whole.predict(hasher.transform([question]))[0]}")


if __name__ == "__main__":
    main()
