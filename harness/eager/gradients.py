"""The gradients that are compared. Repro scripts quote this function, so it needs only torch."""

import torch


def gradients_of(
    outputs: list[torch.Tensor], inputs: list[torch.Tensor], keep: bool = False, twice: bool = False
) -> list[torch.Tensor]:
    """Each input's gradient, for fixed output gradients. Zero where none arrives.

    `keep` leaves the graph for another pass. `twice` gives the gradients of those gradients.
    """
    roots = [output for output in outputs if output.requires_grad]
    if not roots:
        return [torch.zeros_like(x) for x in inputs]
    weights = []
    for number, root in enumerate(roots):
        # Not all alike, or the gradient through a softmax or a norm would vanish.
        places = (torch.arange(root.numel()) + number) * 40503 % 65521 % 7
        values = torch.tensor([1, -0.5, 2, 0.75, -1.5, 0.25, -1])[places]
        weights.append(values.view(root.shape).to(root))
    found = torch.autograd.grad(roots, inputs, weights, keep or twice, twice, allow_unused=True)
    whole = [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]
    return gradients_of(whole, inputs) if twice else whole
