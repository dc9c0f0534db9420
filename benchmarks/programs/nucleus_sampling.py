"""The filter of nucleus sampling, after a penalty on repeated tokens."""

import torch


def f(logits, history, temperature):
    seen = logits.gather(1, history)
    logits = logits.scatter(1, history, torch.where(seen > 0, seen / 1.3, seen * 1.3))
    ranked, order = (logits / temperature).sort(descending=True)
    mass = ranked.softmax(-1)
    kept = ranked.masked_fill(mass.cumsum(-1) - mass > 0.9, -torch.inf)
    return torch.zeros_like(kept).scatter(1, order, kept.softmax(-1)), order[:, 0]


def make_inputs():
    return torch.randn(4, 200), torch.stack([torch.randperm(200)[:6] for _ in range(4)]), 0.7
