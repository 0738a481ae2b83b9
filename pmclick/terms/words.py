"""Splitting texts into words."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from pmclick.terms.rows import hash_labels

# These are written with no spaces, so each character counts as a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}]"


def word_sets(
    column: pd.Series, any_script: bool = True
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """Return each row's text number, which words each text has, and the words' hashes.

    Some saved fits learned their words without `any_script`, which splits at every combining mark.
    """
    text, texts = column.factorize(use_na_sentinel=False)
    plain = pd.Series(np.asarray(texts), dtype="str")
    words = _words(plain) if any_script else plain.str.casefold().str.findall(r"\w+")
    words = words.explode().dropna()
    word, labels = pd.factorize(hash_labels(words))
    shape = len(texts), len(labels)
    members = sparse.csr_array((np.ones(len(word)), (words.index, word)), shape=shape)
    return text, members.sign(), labels


def _words(texts: pd.Series) -> pd.Series:
    # Python's own patterns cannot name a script, or the marks that are Hindi's vowels.
    # Symbols go first, or NFKC would spell ™ as letters of the word before it.
    texts = pd.Series(pc.replace_substring_regex(pa.array(texts), r"\pS", " "), dtype="str")
    folded = pa.array(texts.str.normalize("NFKC").str.casefold(), pa.large_string())
    spaced = pc.replace_substring_regex(folded, _UNSPACED, r" \0 ")
    letters = pc.replace_substring_regex(spaced, r"[^\pL\pM\pN_]+|[\x{fe00}-\x{fe0f}]", " ")
    return pd.Series(letters, dtype="str").str.split()


def are_phrases(texts: pd.Series) -> bool:
    """Say whether these have three words on average, or six characters of an unspaced script."""
    gaps = pc.count_substring_regex(pa.array(texts), rf"[\s\pZ]+|{_UNSPACED}{{3}}")
    return bool(pc.mean(gaps).as_py() >= 2)
