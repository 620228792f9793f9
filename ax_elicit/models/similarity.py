"""How alike texts are in wording, which catches what the features miss."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


@lru_cache(maxsize=1024)
def _counts(text: str) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), n_features=2**18, alternate_sign=False, norm=None
    ).transform([text.encode(errors="replace")])


def similarity(texts: Sequence[str], known: int | None = None) -> NDArray[np.float64]:
    """The `n x n` cosines of TF-IDF vectors of character 3- to 5-grams.

    Document frequencies come from the first `known` texts alone, so that adding texts does not
    change the similarities among those.
    """
    from sklearn.feature_extraction.text import TfidfTransformer

    counts = sparse.vstack([_counts(text) for text in texts], format="csr")
    vectors = TfidfTransformer(sublinear_tf=True).fit(counts[:known]).transform(counts)
    gram = (vectors @ vectors.T).toarray()
    np.fill_diagonal(gram, 1.0)  # a text too short for any n-gram still equals itself
    return gram
