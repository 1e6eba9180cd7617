"""Sentence embeddings of captions and prompts, by all-MiniLM-L6-v2.

It is a Sentence-BERT (Reimers and Gurevych 2019, arXiv:1908.10084), under Apache 2.0.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from undiffuse.errors import InputError, optional
from undiffuse.files.disk.cache import Notes, cached
from undiffuse.parts.batches.rows import spans

NAME, SIZE = "sentence-transformers/all-MiniLM-L6-v2", 384
MOST_TOKENS = 256  # Its authors' limit.
BATCH = 64


@cache
def encoder() -> tuple[Any, Any]:
    """Return the tokeniser and the network. The first call downloads 91 MB from the Hub."""
    transformers = optional("transformers", "hub")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        return tokenizer, transformers.BertModel.from_pretrained(NAME, use_safetensors=True)
    except Exception as error:  # Missing files and network faults share no base.
        raise InputError(
            f"The Hugging Face Hub did not give {NAME} ({type(error).__name__}), which reads "
            "captions and prompts."
        ) from error


def embed(texts: Sequence[str]) -> tuple[Tensor, list[str]]:
    """Return the texts' embeddings, from the cache if they are there, and the texts that were cut.

    An embedding is the mean over a text's tokens, at unit length: (N, `SIZE`). That of an empty
    text is zero.
    """
    distinct = sorted(set(texts), key=lambda text: (len(text), text))  # So that little is padding.

    @torch.no_grad()
    def compute(notes: Notes) -> Iterator[np.ndarray]:
        tokenizer, network = encoder()
        notes["cut"] = []
        for rows in spans(len(distinct), BATCH):
            some = distinct[rows.start : rows.stop]
            lengths = map(len, tokenizer(some, verbose=False).input_ids)
            notes["cut"] += [row for row, n in zip(rows, lengths, strict=True) if n > MOST_TOKENS]
            tokens = tokenizer(
                some, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
            )
            states = network(**tokens).last_hidden_state * tokens.attention_mask[..., None]
            yield from normalize(states.sum(1)).numpy()

    table, notes = cached(("sentences", NAME, distinct), compute)
    places = {text: place for place, text in enumerate(distinct)}
    vectors = np.asarray(table)[[places[text] for text in texts]]
    vectors[[not text.strip() for text in texts]] = 0
    return torch.from_numpy(vectors), [distinct[row] for row in notes["cut"]]
