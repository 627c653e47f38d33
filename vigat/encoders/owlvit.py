"""OWL-ViT, an open-vocabulary detector. Only explanations use it, to locate the objects that a label names."""

import json
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from vigat.encoders import pixels
from vigat.encoders.catalogue import download_owlvit
from vigat.encoders.download import DownloadError
from vigat.encoders.runtime import Runtime
from vigat.encoders.text import clean_text

MIN_SCORE = 0.15  # OWL-ViT's scores are low even for correct boxes
MAX_BOX_AREA = 0.6  # a fraction of the frame. For an absent object, OWL-ViT tends to return the whole scene

log = logging.getLogger(__name__)


class NamedBox(NamedTuple):
    name: str
    box: np.ndarray  # left, top, right, bottom, as fractions of the frame


class OwlVitDetector:
    """Detects objects by name. If its weights cannot be downloaded, it logs a warning and detects nothing."""

    def __init__(self, runtime: Runtime) -> None:
        from transformers import AutoTokenizer, OwlViTForObjectDetection
        from transformers.utils.logging import disable_progress_bar

        self.runtime = runtime
        self.model = None
        try:
            directory = download_owlvit()
        except DownloadError as error:
            log.warning(
                f"OWL-ViT cannot be downloaded ({error.cause}), so explanations omit the boxes of objects that "
                "labels name."
            )
            return
        disable_progress_bar()
        self.model = OwlViTForObjectDetection.from_pretrained(directory)
        self.tokenizer = AutoTokenizer.from_pretrained(directory)
        preprocessing = json.loads((directory / "preprocessor_config.json").read_bytes())
        self.normalise = pixels.Normalise(preprocessing["image_mean"], preprocessing["image_std"], runtime.device)
        runtime.prepare(self.model)

    @torch.inference_mode()
    def detect_by_name(self, image: np.ndarray, names: Sequence[str]) -> list[NamedBox]:
        """Return at most one box in the H×W×3 `image` for each of `names`.

        It is the top box among those that score higher for the name than for "person". It is omitted if its score is
        below `MIN_SCORE`, or its area is `MAX_BOX_AREA` or more.
        """
        if not self.model:
            return []
        device = self.runtime.device
        side = self.model.config.vision_config.image_size
        prompts = [f"a photo of a {clean_text(name)}" for name in (*names, "person")]
        tokens = self.tokenizer(prompts, padding=True, return_tensors="pt")
        inputs = self.normalise(pixels.resize_frames([image], (side, side), "bicubic", device)).to(self.runtime.dtype)
        output = self.model(pixel_values=inputs, **tokens.to(device))
        scores = output.logits[0].float().sigmoid().cpu().numpy()  # boxes×prompts
        centres, sizes = np.hsplit(output.pred_boxes[0].float().cpu().numpy(), 2)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)
        name_scores = scores[:, :-1] * (scores[:, :-1] > scores[:, -1:])
        return [
            NamedBox(name, boxes[index])
            for name, index, score in zip(names, name_scores.argmax(0), name_scores.max(0), strict=True)
            if score >= MIN_SCORE and sizes[index].prod() < MAX_BOX_AREA
        ]
