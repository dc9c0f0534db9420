"""An LSTM cell, unrolled over a list of steps, with its state in a tuple."""

import torch
from torch import nn

cell = nn.LSTMCell(10, 16)


def f(steps, state):
    outputs = []
    for step in steps:
        state = cell(step, state)
        outputs.append(state[0])
    return outputs, state[1]


def make_inputs():
    return [torch.randn(4, 10) for _ in range(3)], (torch.zeros(4, 16), torch.zeros(4, 16))
