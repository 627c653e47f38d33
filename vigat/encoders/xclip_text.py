"""X-CLIP's text tower in NumPy, with which a search finishes in less time than importing torch takes."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer
from tqdm import tqdm

from vigat.encoders.text import clean_text

TEXT_BATCH_SIZE = 256


def tokenize_texts(tokenizer_path: Path, texts: Sequence[str], max_length: int) -> list[tuple[int, ...]]:
    """Return each text's token ids, which equal those of CLIP's reference tokenizer."""
    tokenizer = Tokenizer.from_str(tokenizer_path.read_text("utf-8"))
    tokenizer.enable_truncation(max_length)
    cleaned_texts = [" ".join(clean_text(text).lower().split()) for text in texts]
    return [tuple(encoding.ids) for encoding in tokenizer.encode_batch(cleaned_texts)]


def embed_texts(weights_path: Path, texts: Sequence[str]) -> np.ndarray:
    """Return the N×D embeddings of N `texts`. config.json and tokenizer.json are read from beside `weights_path`."""
    config = json.loads(weights_path.with_name("config.json").read_bytes())["text_config"]
    sequences = tokenize_texts(weights_path.with_name("tokenizer.json"), texts, config["max_position_embeddings"])
    tower = _TextTower(weights_path, config["num_hidden_layers"], config["num_attention_heads"])
    starts = tqdm(range(0, len(sequences), TEXT_BATCH_SIZE), "class names", unit="batch", delay=2, mininterval=1)
    return np.concatenate([tower.encode_sequences(sequences[start : start + TEXT_BATCH_SIZE]) for start in starts])


class _TextTower:
    """A causal transformer that computes the hidden state of each distinct token prefix only once."""

    def __init__(self, weights_path: Path, layer_count: int, head_count: int) -> None:
        self.layer_count = layer_count
        self.head_count = head_count
        self.get_tensor = cache(safe_open(weights_path, "numpy").get_tensor)

    def apply_linear(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.get_tensor(f"{name}.weight").T + self.get_tensor(f"{name}.bias")

    def apply_layer_norm(self, name: str, inputs: np.ndarray) -> np.ndarray:
        standardised = (inputs - inputs.mean(-1, keepdims=True)) / np.sqrt(inputs.var(-1, keepdims=True) + 1e-5)
        return standardised * self.get_tensor(f"{name}.weight") + self.get_tensor(f"{name}.bias")

    def apply_attention(self, name: str, states: np.ndarray, prefix_indices: np.ndarray) -> np.ndarray:
        """Return the self-attention of prefixes×width `states`. `prefix_indices`, texts×length, indexes their rows."""
        text_count, length = prefix_indices.shape

        def project_states(projection: str) -> np.ndarray:
            projected = self.apply_linear(f"{name}.{projection}_proj", states)[prefix_indices]
            return projected.reshape(text_count, length, self.head_count, -1).swapaxes(1, 2)

        query, key, value = map(project_states, "qkv")
        causal_mask = np.triu(np.full((length, length), -np.inf, np.float32), 1)
        scores = query @ key.swapaxes(-1, -2) * query.shape[-1] ** -0.5 + causal_mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        attended = (weights / weights.sum(-1, keepdims=True) @ value).swapaxes(1, 2).reshape(text_count * length, -1)
        _, first_occurrences = np.unique(prefix_indices, return_index=True)
        return self.apply_linear(f"{name}.out_proj", attended[first_occurrences])

    def encode_sequences(self, sequences: Sequence[tuple[int, ...]]) -> np.ndarray:
        """Return the N×D embeddings of N `sequences` of token ids."""
        prefixes: dict[tuple[int, ...], int] = {}  # each prefix's row in `states`
        # A shorter sequence repeats its last prefix, so the last column always refers to the end token.
        lengths = range(1, max(map(len, sequences)) + 1)
        prefix_indices = np.array(
            [[prefixes.setdefault(sequence[:length], len(prefixes)) for length in lengths] for sequence in sequences]
        )
        token_ids = [prefix[-1] for prefix in prefixes]
        position_ids = [len(prefix) - 1 for prefix in prefixes]
        states = self.get_tensor("text_model.embeddings.token_embedding.weight")[token_ids]
        states += self.get_tensor("text_model.embeddings.position_embedding.weight")[position_ids]
        for index in range(self.layer_count):
            layer = f"text_model.encoder.layers.{index}"
            normalised = self.apply_layer_norm(f"{layer}.layer_norm1", states)
            states += self.apply_attention(f"{layer}.self_attn", normalised, prefix_indices)
            hidden = self.apply_linear(f"{layer}.mlp.fc1", self.apply_layer_norm(f"{layer}.layer_norm2", states))
            states += self.apply_linear(f"{layer}.mlp.fc2", hidden * (0.5 + 0.5 * np.tanh(0.851 * hidden)))  # QuickGELU
        end_states = self.apply_layer_norm("text_model.final_layer_norm", states[prefix_indices[:, -1]])
        return end_states @ self.get_tensor("text_projection.weight").T
