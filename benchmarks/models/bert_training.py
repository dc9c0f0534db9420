import torch
from transformers import BertConfig, BertForSequenceClassification

config = BertConfig(
    num_hidden_layers=1,
    num_attention_heads=2,
    hidden_size=16,
    intermediate_size=32,
    vocab_size=50,
    max_position_embeddings=16,
)
model = BertForSequenceClassification(config).train()


def f(ids, labels):
    return model(ids, labels=labels).loss


def make_inputs():
    return torch.randint(0, 50, (2, 6)), torch.tensor([0, 1])
