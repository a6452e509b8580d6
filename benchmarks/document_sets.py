"""The three public corpora as texts, and groups of texts that must stay on one side of a split."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer

from wardfed.data.files.discovery import archived_files
from wardfed.modalities.documents.files import Document, read_document

POSTS_PER_GROUP = 85  # Twenty groups then match the 1,702 mails.
_MOST_BYTES = 2**25
_SHINGLE_WORDS, _LEAST_SHARED = 5, 0.5


def newsgroup_posts(data: Path) -> list[str]:
    """The first posts of each group."""
    files = archived_files(data / "text/20news-bydate.tar.xz", lambda path: "train" in str(path), _MOST_BYTES)
    groups: dict[str, list[str]] = {}
    for file in sorted(files, key=lambda file: file.path):
        posts = groups.setdefault(file.path.parent.name, [])
        if len(posts) < POSTS_PER_GROUP and (text := read_document(file).text):
            posts.append(text)
    return [post for posts in groups.values() for post in posts]


def enron_mails(data: Path) -> tuple[list[str], list[bool]]:
    """With whether the Berkeley project's annotators tagged each as confidential (4.10) or purely personal (1.2)."""
    archive = data / "text/enron_with_categories.tar.xz"
    files = {file.path: file for file in archived_files(archive, lambda path: path.stem.isdigit(), _MOST_BYTES)}
    mails = sorted(path for path in files if path.suffix == ".txt")
    tags = (files[path.with_suffix(".cats")].text(_MOST_BYTES).text for path in mails)
    return [read_document(files[path]).text for path in mails], [
        bool(re.search(r"(?m)^(4,10|1,2),", one)) for one in tags
    ]


def transcriptions(data: Path) -> list[str]:
    files = archived_files(data / "text/mtsamples.tar.xz", lambda path: path.suffix == ".csv", _MOST_BYTES)
    tables = (pl.read_csv(io.StringIO(file.text(_MOST_BYTES).text)) for file in files)
    return sorted({Document.of_text(text).text for table in tables for text in table["text"].drop_nulls()} - {""})


def duplicate_groups(texts: Sequence[str]) -> NDArray[np.int32]:
    """Two texts are joined if half of the shorter one's runs of five words are in the other, as in a forwarded mail."""
    shingles = HashingVectorizer(
        ngram_range=(_SHINGLE_WORDS, _SHINGLE_WORDS), n_features=2**26, binary=True, norm=None, alternate_sign=False
    ).transform(texts)
    shared, sizes = (shingles @ shingles.T).tocoo(), shingles.getnnz(1)
    shared.data = shared.data >= _LEAST_SHARED * np.minimum(sizes[shared.row], sizes[shared.col])
    shared.eliminate_zeros()
    groups: NDArray[np.int32] = connected_components(shared, directed=False)[1]
    first: dict[str, int] = {}  # A text of under five words has no runs.
    return groups[[first.setdefault(" ".join(text.lower().split()), at) for at, text in enumerate(texts)]]
