"""SigLIP 2's towers, compared with open_clip."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from pipeline import config
from tests.support.encoders import BOXES, compute_min_cosine, make_float32_runtime, preprocess_images, require_weights
from vigat.encoders.siglip import Siglip


@pytest.mark.slow
@torch.no_grad()
def test_siglip_embeddings_match_open_clip(photos):
    import open_clip
    from safetensors.torch import load_file

    settings = config.load({"recipe": "accurate"}).second
    path = require_weights(settings)
    backbone = Siglip(settings, make_float32_runtime())
    model_config = open_clip.get_model_config("ViT-B-16-SigLIP2")
    del model_config["custom_text"]
    with torch.device("meta"):  # skips the random initialisation of 375 M parameters
        reference = open_clip.CustomTextCLIP(**model_config).eval()
    reference.load_state_dict(load_file(path), assign=True)

    features, kv_caches = zip(*backbone.encode_frames(photos[:2], return_kv_cache=True), strict=True)
    assert compute_min_cosine(features, reference.encode_image(preprocess_images(backbone, photos[:2]))) > 0.9999
    full_region, partial_region, _, padding_region = backbone.encode_regions([(kv_caches[0], BOXES)])[0]
    assert compute_min_cosine([full_region], features[:1]) > 0.9999 > compute_min_cosine([partial_region], features[:1])
    assert np.isfinite(padding_region).all()

    name_vectors = backbone.embed_names(["officer", "Blume"], ["a photo of: {}."])
    assert (np.array(features) @ name_vectors.T).argmax(1).tolist() == [0, 1]
    token_ids = Tokenizer.from_file(str(path.with_name("tokenizer.json"))).encode("a photo of officer").ids
    expected = reference.encode_text(torch.tensor([token_ids + [0] * (64 - len(token_ids))]))
    assert compute_min_cosine(name_vectors[:1], expected) > 0.9999
