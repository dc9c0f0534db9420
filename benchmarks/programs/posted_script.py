"""A bug report as people post it: a contrastive loss, compiled for changing batch sizes."""

import torch
import torch.nn.functional as F


class Contrastive(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, images, *, texts):
        logits = F.normalize(images) @ F.normalize(texts).T * self.scale.exp()
        return (logits.logsumexp(1) - logits.diagonal()).mean()


if __name__ == "__main__":
    model = Contrastive().cuda()
    compiled = torch.compile(model, dynamic=True)
    for size in (6, 9):
        images, texts = torch.randn(2, size, 16, device="cuda")
        loss = compiled(images, texts=texts)
        loss.backward()
        torch.testing.assert_close(loss, model(images, texts=texts))
