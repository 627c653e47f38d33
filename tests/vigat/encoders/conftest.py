import numpy as np
import pytest

from pipeline import config
from pipeline.demo_clips import open_photograph


@pytest.fixture(scope="session")
def photos():
    """H×W×3 photographs of an officer, a flower and a temple."""
    return [np.array(open_photograph(name).convert("RGB")) for name in ("portrait", "flower", "temple")]


@pytest.fixture(scope="session")
def faster_rcnn(tmp_path_factory):
    """torchvision's model, configured as for its COCO weights, and detector settings with the same random weights."""
    import torch
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection._utils import overwrite_eps
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    reference = FasterRCNN(backbone, 91, min_size=96, box_score_thresh=0, box_detections_per_img=50).eval()
    overwrite_eps(reference, 0.0)
    for name, values in reference.state_dict().items():
        if name.endswith("running_var"):
            values.uniform_(1.5, 3)
    path = tmp_path_factory.mktemp("faster_rcnn") / "weights.pth"
    torch.save(reference.state_dict(), path)
    return reference, config.load({"recipe": "paper", "detector": {"weights": str(path), "size": [96, 128]}}).detector
