"""A mixture of experts: each token goes to its best two, and the load is counted in a buffer."""

import torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self, width=32, count=4):
        super().__init__()
        self.gate = nn.Linear(width, count, bias=False)
        self.experts = nn.Parameter(torch.randn(count, width, width) / width**0.5)
        self.register_buffer("load", torch.zeros(count))

    def forward(self, tokens):
        scores = self.gate(tokens).softmax(-1)
        weights, chosen = scores.topk(2)
        weights = weights / weights.sum(-1, keepdim=True)
        results = torch.einsum("td,tkde->tke", tokens, self.experts[chosen]).tanh()
        self.load.index_add_(0, chosen.flatten(), torch.ones_like(weights).flatten())
        return {"mixed": (weights[..., None] * results).sum(1), "balance": scores.mean(0).var()}


f = Mixture()


def make_inputs():
    return torch.randn(24, 32)
