"""The graph attention block."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from vigat.method.head import GraphBlock


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(0, 99))
@torch.no_grad()
def test_graph_block_ignores_nodes_with_zero_presence(presence, seed):
    torch.manual_seed(seed)
    block = GraphBlock(8)
    nodes = torch.randn(len(presence), 8)
    is_present = torch.tensor(presence)
    output, wids = block(nodes, is_present.float())
    assert not wids[~is_present].any()
    if is_present.any():
        torch.testing.assert_close((output, wids[is_present]), block(nodes[is_present]), atol=1e-4, rtol=1e-3)
    else:
        assert not output.any()
