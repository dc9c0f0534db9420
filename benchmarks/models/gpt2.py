import torch
from transformers import GPT2Config, GPT2LMHeadModel

config = GPT2Config(
    n_layer=2, n_head=2, n_embd=16, vocab_size=50, n_positions=16, bos_token_id=0, eos_token_id=0
)
model = GPT2LMHeadModel(config).eval()


@torch.no_grad()
def f(ids):
    return model(ids, use_cache=False).logits


def make_inputs():
    return (torch.randint(0, 50, (2, 6)),)
