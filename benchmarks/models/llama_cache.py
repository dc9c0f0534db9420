import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

config = LlamaConfig(
    num_hidden_layers=1,
    num_attention_heads=4,
    num_key_value_heads=2,
    hidden_size=16,
    intermediate_size=32,
    vocab_size=50,
)
model = LlamaForCausalLM(config).eval()


@torch.no_grad()
def f(prompt, token):
    """The prompt fills the cache, and one more token reads it."""
    cache = DynamicCache(config=config)
    model(prompt, past_key_values=cache, use_cache=True)
    logits = model(token, past_key_values=cache, use_cache=True).logits
    return logits, cache.layers[0].keys, cache.layers[0].values


def make_inputs():
    return torch.randint(0, 50, (2, 5)), torch.randint(0, 50, (2, 1))
