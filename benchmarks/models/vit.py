import torch
from transformers import ViTConfig, ViTForImageClassification

config = ViTConfig(
    num_hidden_layers=1,
    num_attention_heads=2,
    hidden_size=16,
    intermediate_size=32,
    image_size=8,
    patch_size=4,
    num_labels=5,
)
model = ViTForImageClassification(config).eval()


@torch.no_grad()
def f(pixels):
    return model(pixels).logits


def make_inputs():
    return (torch.randn(2, 3, 8, 8),)
