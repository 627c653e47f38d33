"""X-CLIP's towers and tokenizer, compared with transformers and open_clip."""

import random

import pytest
import torch

from pipeline import config
from tests.support.encoders import BOXES, compute_min_cosine, make_float32_runtime, preprocess_images, require_weights
from vigat.encoders.backbone import Backbone
from vigat.encoders.runtime import Runtime
from vigat.encoders.text import EVENT_PROMPTS
from vigat.encoders.xclip import Xclip
from vigat.encoders.xclip_text import tokenize_texts

pytestmark = pytest.mark.slow

TEXT_FRAGMENTS = [
    *("person\u2019s", "\ufb01re", "\uff46\uff41\uff4c\uff4c", "&amp;", "&#39;", "café", "cafe\u0301", "\u201cx\u201d"),
    *(" ", "\t", "\u00a0", "\u200b", "12", "'ll", "!?", "İ", "ß", "½", "Ã©", "—", "😀", "_", "Σ", "a"),
]


@pytest.fixture(scope="module")
def backbone():
    settings = config.load({}).backbone
    require_weights(settings)
    return Xclip(settings, make_float32_runtime())


@torch.no_grad()
def test_embeddings_match_transformers_on_repeated_frame(backbone, photos):
    from transformers import AutoTokenizer, XCLIPModel

    reference = XCLIPModel.from_pretrained(backbone.weights_file.parent).eval()
    prompts = [prompt.format("officer") for prompt in EVENT_PROMPTS]
    tokens = AutoTokenizer.from_pretrained(backbone.settings.name)(prompts, padding=True, return_tensors="pt")
    video = preprocess_images(backbone, photos[:1]).expand(8, -1, -1, -1)
    output = reference(pixel_values=video[None], **tokens)
    text_embeddings = torch.nn.functional.normalize(reference.text_projection(output.text_model_output.pooler_output))

    [(feature, _)] = backbone.encode_frames(photos[:1])
    assert compute_min_cosine([feature], output.video_embeds) > 0.9999
    assert compute_min_cosine(backbone.embed_names(["Officer"]), text_embeddings.mean(0, keepdim=True)) > 0.9999
    assert backbone.logit_scale == pytest.approx(reference.logit_scale.exp())


def test_only_full_frame_region_matches_frame_feature(backbone, photos):
    [(feature, kv_cache)] = backbone.encode_frames(photos[:1], return_kv_cache=True)
    full_region, partial_region = backbone.encode_regions([(kv_cache, BOXES[:2])])[0]
    assert compute_min_cosine([full_region], [feature]) > 0.99 > compute_min_cosine([partial_region], [feature])


def test_bfloat16_features_match_float32(backbone, photos):
    [(expected, _)] = backbone.encode_frames(photos[:1])
    [(feature, _)] = Xclip(backbone.settings, Runtime.choose("cpu", "bfloat16")).encode_frames(photos[:1])
    assert compute_min_cosine([feature], [expected]) > 0.999


def test_gmacs_formula_matches_counted_gmacs(backbone):
    assert backbone.pass_gmacs() == pytest.approx(4.2, abs=0.05)
    assert backbone.pass_gmacs() == pytest.approx(Backbone.pass_gmacs(backbone), rel=1e-6)


def test_token_ids_match_clip_tokenizer(backbone):
    import open_clip

    generator = random.Random(0)
    texts = [*TEXT_FRAGMENTS, *("".join(generator.choices(TEXT_FRAGMENTS, k=4)) for _ in range(500))]
    reference = open_clip.SimpleTokenizer()
    sequences = tokenize_texts(backbone.weights_file.with_name("tokenizer.json"), texts, 77)
    assert [list(sequence[1:-1]) for sequence in sequences] == [reference.encode(text) for text in texts]
