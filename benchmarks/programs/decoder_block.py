"""A transformer block with rotary embedding and a KV cache: a prompt, then one more token."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, CONTEXT = 64, 4, 16


def rotated(x, positions):
    rates = 10000 ** (-torch.arange(0, x.shape[-1], 2, device=x.device) / x.shape[-1])
    angles = positions[:, None] * rates
    left, right = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.register_buffer("keys", torch.zeros(2, HEADS, CONTEXT, WIDTH // HEADS))
        self.register_buffer("values", torch.zeros(2, HEADS, CONTEXT, WIDTH // HEADS))

    @torch.no_grad()
    def forward(self, x, positions):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        self.keys.index_copy_(2, positions, rotated(k, positions))
        self.values.index_copy_(2, positions, v)
        mask = torch.arange(CONTEXT, device=x.device) <= positions[:, None]
        mixed = F.scaled_dot_product_attention(rotated(q, positions), self.keys, self.values, mask)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


f = Block()
CALLS = [
    lambda: (torch.randn(2, 8, WIDTH), torch.arange(8)),
    lambda: (torch.randn(2, 1, WIDTH), torch.tensor([8])),
]
