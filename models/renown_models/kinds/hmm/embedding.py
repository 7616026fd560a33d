"""Learning a vector for each skill, word or category (appendix C.1).

Every method ends in a table, so that the live filter only looks vectors up and averages them.
"""

from collections.abc import Sequence
from importlib import import_module
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import lsqr

from renown_models import extras
from renown_models.arrays import Floats, Ints, compute_offsets
from renown_models.compiled import kernel
from renown_models.errors import RenownError
from renown_models.files import read_file
from renown_models.history import History
from renown_models.kinds.hmm.options import EmbeddingMethod, Options
from renown_models.kinds.hmm.weights import read_next_word
from renown_models.names import NO_NAME, hash_names
from renown_models.tasks import Tasks

MAX_SKILL_LIST_BYTES = 64 * 1024 * 1024
_MAX_DOCUMENTS = 100_000
_MAX_TOKENS = 50_000
_TRAINING_TOKEN_BUDGET = 1_000_000  # a small corpus gets more epochs

Document = Sequence[int]


class Corpus(NamedTuple):
    """Documents of token codes. `skills` maps the code of each skill to its name."""

    method: EmbeddingMethod
    documents: list[Document]
    skills: dict[int, str]


def build_corpus(history: History, options: Options) -> Corpus:
    """Build the training corpus of `options.embedding` from `history` and `options.skill_lists`."""
    tasks = history.tasks
    skill_lists = _read_skill_lists(options.skill_lists) if options.skill_lists else []
    method = _select_method(tasks, options, bool(skill_lists))
    if method == "categories":
        documents = _split_documents(tasks.category, history.worker_start)
    else:
        documents = _split_documents(tasks.skills, tasks.skill_start)
    if method.startswith("text"):
        codes = np.empty(len(tasks.text), np.int64)
        ends = np.zeros(len(history) + 1, np.int64)
        _fill_word_codes(tasks, codes, ends)
        words = _split_documents(codes[: ends[-1]], ends)
        documents = [[*skills, *text] for skills, text in zip(documents, words, strict=True)]
    listed_skills = sorted(set(chain.from_iterable(skill_lists)))
    codes_by_skill = dict(zip(listed_skills, hash_names(listed_skills).tolist(), strict=True))
    if method != "categories":
        documents += [[codes_by_skill[skill] for skill in skills] for skills in skill_lists]
    names = {code: history.names[code] for code in np.unique(tasks.skills).tolist() if code}
    names.update((code, skill) for skill, code in codes_by_skill.items())
    documents = [document for document in documents if document]
    if len(documents) > _MAX_DOCUMENTS:
        sample_indices = np.random.default_rng(options.seed).permutation(len(documents))[
            :_MAX_DOCUMENTS
        ]
        documents = [documents[i] for i in sample_indices]
    return Corpus(method, documents, names)


def learn_vectors(corpus: Corpus, vector_size: int, seed: int) -> tuple[Ints, Floats]:
    """Return the sorted token codes of `corpus` and their vectors, determined by `seed`.

    With fewer than two tokens, or a `vector_size` of 1, the table is empty and one column wide.
    """
    tokens = np.unique(np.fromiter(chain.from_iterable(corpus.documents), np.int64))
    vector_size = min(vector_size, len(tokens))
    if vector_size <= 1:
        return tokens[:0], np.empty((0, 1))
    extras.require_extra("hmm")
    train = _train_doc2vec if corpus.method.endswith("doc2vec") else _train_word2vec
    tokens, vectors = train(corpus, vector_size, seed)
    if corpus.method == "gmm":
        mixture = import_module("sklearn.mixture").GaussianMixture(vector_size, random_state=seed)
        vectors = mixture.fit(vectors).predict_proba(vectors)
    return tokens, vectors


def _select_method(tasks: Tasks, options: Options, has_lists: bool) -> EmbeddingMethod:
    has_skills = has_lists or len(tasks.skills) > 0
    has_text = len(tasks.text) > 0
    method = options.embedding
    if method == "auto":
        text_method: EmbeddingMethod = (
            "text-word2vec" if options.text_is_description else "text-doc2vec"
        )
        if has_skills:
            return "word2vec"
        return text_method if has_text else "categories"
    required_input, is_available = (
        ("text", has_text) if method.startswith("text") else ("skills", has_skills)
    )
    if method != "categories" and not is_available:
        raise RenownError(f"embedding={method} needs {required_input}, and the log has none")
    return method


def _build_gensim_settings(corpus: Corpus, vector_size: int, seed: int) -> dict[str, float]:
    return {
        "vector_size": vector_size,
        "seed": seed,
        "epochs": min(max(_TRAINING_TOKEN_BUDGET // sum(map(len, corpus.documents)), 3), 30),
        # Subsampling frequent tokens suits prose, but would discard most of a small skill set.
        "sample": 1e-3 if corpus.method.startswith("text") else 0,
        "min_count": 1,
        "max_final_vocab": _MAX_TOKENS,
        # One thread, since gensim's result otherwise depends on how its threads interleave.
        "workers": 1,
    }


def _train_word2vec(corpus: Corpus, vector_size: int, seed: int) -> tuple[Ints, Floats]:
    documents = [list(map(str, document)) for document in corpus.documents]
    model = import_module("gensim.models").Word2Vec(
        documents, sg=1, **_build_gensim_settings(corpus, vector_size, seed)
    )
    tokens = np.array(model.wv.index_to_key, np.int64)
    order = tokens.argsort()
    # Adding the context vector makes co-occurring skills similar, as well as substitutes.
    return tokens[order], (model.wv.vectors + model.syn1neg)[order].astype(np.float64)


def _train_doc2vec(corpus: Corpus, vector_size: int, seed: int) -> tuple[Ints, Floats]:
    """Return token vectors whose means approximate doc2vec's vectors, by least squares.

    This replaces doc2vec's inference, which is not deterministic.
    """
    doc2vec = import_module("gensim.models.doc2vec")
    document_indices = {
        document: i for i, document in enumerate(dict.fromkeys(map(tuple, corpus.documents)))
    }
    tagged = [
        doc2vec.TaggedDocument(list(map(str, document)), [document_indices[tuple(document)]])
        for document in corpus.documents
    ]
    model = doc2vec.Doc2Vec(tagged, dm=0, **_build_gensim_settings(corpus, vector_size, seed))
    lengths = np.array([len(document) for document in document_indices])
    tokens, columns = np.unique(list(chain.from_iterable(document_indices)), return_inverse=True)
    mean_matrix = sparse.csr_array(
        ((1 / lengths).repeat(lengths), columns, compute_offsets(lengths))
    )
    is_in_vocabulary = np.isin(tokens, np.array(model.wv.index_to_key, np.int64))
    mean_matrix = mean_matrix[:, is_in_vocabulary]
    targets = model.dv.vectors.astype(np.float64)
    solutions = [lsqr(mean_matrix, column - column.mean(), damp=0.1)[0] for column in targets.T]
    return tokens[is_in_vocabulary], np.column_stack(solutions)


def _read_skill_lists(path: Path) -> list[list[str]]:
    try:
        text = read_file(path, MAX_SKILL_LIST_BYTES, "skill_lists").decode("utf-8-sig")
        # The blank line stops Polars from detecting compression, whose output has no limit.
        frame = pl.read_csv(f"\n{text}".encode(), columns=["skills"], infer_schema=False)
        cells = frame["skills"]
    except (OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        raise RenownError(f"cannot read a `skills` column from {path}: {cause}") from None
    lists = (cell.lower().split("|") for cell in cells.drop_nulls())
    return [sorted({skill.strip() for skill in skills} - {""}) for skills in lists]


def _split_documents(codes: Ints, starts: Ints) -> list[Document]:
    flat = codes.tolist()
    spans = pairwise(starts.tolist())
    return [[code for code in flat[first:end] if code != NO_NAME] for first, end in spans]


@kernel
def _fill_word_codes(tasks: Tasks, codes: Ints, ends: Ints) -> None:
    count = 0
    for row in range(len(tasks.day)):
        text = tasks.text[tasks.text_start[row] : tasks.text_start[row + 1]]
        offset = 0
        while offset < len(text):
            codes[count], offset = read_next_word(text, offset)
            count += 1
        ends[row + 1] = count
