"""Twelve transformer layers with rotary embedding. One of them caps its scores with tanh."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, LENGTH = 32, 4, 8


def normed(x, scale):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * scale


def rotated(x, angles):
    left, right = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-right, left], -1) * angles.sin()


class Layer(nn.Module):
    def __init__(self, caps_scores):
        super().__init__()
        self.caps_scores = caps_scores
        self.scales = nn.Parameter(torch.ones(2, WIDTH))
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gate, self.up = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x, angles, mask):
        h = normed(x, self.scales[0])
        q, k, v = (
            each(h).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (self.q, self.k, self.v)
        )
        scores = rotated(q, angles) @ rotated(k, angles).mT * (WIDTH // HEADS) ** -0.5
        if self.caps_scores:
            scores = 5 * torch.tanh(scores / 5)
        mixed = scores.masked_fill(mask, -torch.inf).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = normed(x, self.scales[1])
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


table = nn.Embedding(50, WIDTH)
layers = nn.ModuleList(Layer(caps_scores=number == 7) for number in range(12))


def f(tokens):
    rates = 10000 ** (-torch.arange(0, WIDTH // HEADS, 2) / (WIDTH // HEADS))
    angles = torch.outer(torch.arange(LENGTH), rates).repeat(1, 2)
    mask = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
    x = table(tokens)
    for layer in layers:
        x = layer(x, angles, mask)
    return x @ table.weight.T


def make_inputs():
    return torch.randint(50, (2, LENGTH))
