"""Message passing with attention over a graph's edges, from an embedding."""

import torch
import torch.nn.functional as F
from torch import nn

table, score = nn.Embedding(30, 16), nn.Linear(32, 1)


def f(nodes, edges):
    x, (source, target) = table(nodes), edges
    weights = F.leaky_relu(score(torch.cat([x[source], x[target]], 1)), 0.2).exp()
    totals = x.new_zeros(len(x), 1).index_add(0, target, weights)
    return F.elu(x.index_add(0, target, x[source] * weights / totals[target]))


def make_inputs():
    return torch.randint(30, (20,)), torch.randint(20, (2, 60))
