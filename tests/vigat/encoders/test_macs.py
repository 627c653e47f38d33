"""The two kernels for which torch's counter has no formula. Both are private, so a torch release may remove them."""

import pytest
import torch

from vigat.encoders.macs import count_gmacs
from vigat.encoders.runtime import PackedLinear


def test_fused_attention_macs_are_counted():
    inputs = torch.ones(1, 2, 8, 4)
    assert count_gmacs(lambda: torch.nn.functional.scaled_dot_product_attention(inputs, inputs, inputs)) == 1024e-9


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_packed_linear_matches_linear_in_output_and_macs():
    layer = torch.nn.Linear(4, 3).requires_grad_(False)
    inputs = torch.ones(2, 4)
    torch.testing.assert_close(PackedLinear(layer)(inputs), layer(inputs))
    assert count_gmacs(lambda: PackedLinear(layer)(inputs)) == 24e-9
