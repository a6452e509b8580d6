"""Notes as vectors, by a frozen pretrained encoder."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.study.schema import Study
from wardfed.study_files.encoder_files import TOKENIZER, EncoderFiles, needing_the_extra

MOST_CHARACTERS = 50_000  # Of one note. The longest discharge summaries are about this long.
_PIECE_TOKENS = 256
_KINDS = ("bert", "distilbert", "mpnet", "roberta")
# A configuration can also name code or kernels to download, so only the network's shape is taken from it.
_SHAPE_KEYS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
    *("dim", "n_layers", "n_heads", "hidden_dim", "activation", "relative_attention_num_buckets"),
)
# A tokenizer's patterns and replacements could crash or swell on a chosen word, and so tell that a note has it.
_PLAIN_STEPS = (
    *("BertNormalizer", "NFC", "NFD", "NFKC", "Lowercase", "StripAccents"),
    *("BertPreTokenizer", "ByteLevel", "Whitespace", "WhitespaceSplit"),
)
_LONGEST_WORD = 200


class NoteEncoder:
    """A pretrained text encoder, loaded from checked local files, that turns notes into vectors."""

    def __init__(self, files: EncoderFiles) -> None:
        with needing_the_extra():
            from tokenizers import Tokenizer
            from transformers import AutoConfig, AutoModel, logging
        if (kind := files.config.get("model_type")) not in _KINDS:
            raise UserError(f"The encoder in {files.folder} is not of these kinds: {', '.join(_KINDS)}.")
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.width: int = files.width
        try:
            config = AutoConfig.for_model(
                kind, **{key: files.config[key] for key in _SHAPE_KEYS if key in files.config}
            )
            self._network, report = AutoModel.from_pretrained(
                files.folder,
                config=config,
                use_safetensors=True,
                local_files_only=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
            self.tokenizer = Tokenizer.from_file(str(files.folder / TOKENIZER))
            _check_plain(json.loads(self.tokenizer.to_str()), config.vocab_size, self.tokenizer.get_vocab())
            if (
                self.tokenizer.num_special_tokens_to_add(False) > 2
                or config.max_position_embeddings < _PIECE_TOKENS // 2
            ):
                raise ValueError("it would cut a note into too many pieces")
            self.tokenizer.no_padding()
            self.tokenizer.enable_truncation(min(_PIECE_TOKENS, config.max_position_embeddings - 2))
            self._embed("a trial " * _PIECE_TOKENS)
        except Exception as error:  # The tokenizer raises plain exceptions.
            raise UserError(f"The encoder in {files.folder} cannot be loaded: {error!s:.200}") from None
        if any("pooler" not in key for key in report["missing_keys"]):
            raise UserError(f"The encoder in {files.folder} lacks some of its weights.")

    def __call__(self, notes: Sequence[str]) -> NDArray[np.float32]:
        """Embeds each note alone, so that it cannot change another's vector. One that fails counts as blank."""
        vectors = np.zeros((len(notes), self.width), dtype=np.float32)
        for row, note in enumerate(notes):
            try:
                vectors[row] = self._embed(note[:MOST_CHARACTERS])
            except Exception:  # An error that some word sets off would tell that a note has that word.
                continue
        return np.nan_to_num(vectors, posinf=0, neginf=0)

    @property
    def piece_vectors(self) -> NDArray[np.float32]:
        """The encoder's own vector for each word piece, out of context."""
        vectors: NDArray[np.float32] = self._network.get_input_embeddings().weight.detach().numpy()
        return vectors

    @torch.inference_mode()
    def states(self, ids: list[int]) -> torch.Tensor:
        """Returns the last hidden state of each of these word pieces."""
        states: torch.Tensor = self._network(torch.tensor([ids])).last_hidden_state[0]
        return states

    def _embed(self, note: str) -> NDArray[np.float32]:
        """Returns the mean over all tokens, at unit length. A long note is read piece by piece."""
        first = self.tokenizer.encode(note)
        states = [self.states(piece.ids) for piece in (first, *first.overflowing)]
        return torch.nn.functional.normalize(torch.cat(states).mean(0), dim=0).numpy()


def _check_plain(tokenizer: dict[str, Any], embeddings: int, vocabulary: dict[str, int]) -> None:
    model = tokenizer["model"]
    steps = [step["type"] for key in ("normalizer", "pre_tokenizer") if (step := tokenizer[key])]
    is_wordpiece = model["type"] == "WordPiece" and model["max_input_chars_per_word"] <= _LONGEST_WORD
    is_bpe = model["type"] == "BPE" and not (model["dropout"] or model["byte_fallback"])
    if not (is_wordpiece or is_bpe) or not set(steps) <= set(_PLAIN_STEPS):
        raise ValueError("its tokenizer is not a plain WordPiece or BPE one")
    if max(vocabulary.values()) >= embeddings or (model["unk_token"] and model["unk_token"] not in model["vocab"]):
        raise ValueError("its tokenizer does not fit its weights")
    if not all(re.fullmatch(r"<\W?\w+>|\[\w+\]", token["content"]) for token in tokenizer["added_tokens"]):
        raise ValueError("its tokenizer has added words")


def encoder_for(study: Study, source: str | None = None) -> NoteEncoder | None:
    """Loads the study's encoder, from `source` if that gives a folder or hub name. Returns None if it has none."""
    return NoteEncoder(EncoderFiles.pinned_by(notes, source)) if (notes := study.embedded_notes) else None
