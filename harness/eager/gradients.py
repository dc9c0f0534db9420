"""The gradients that are compared. Repro scripts quote these functions, so they need only torch."""

import torch


def output_gradient(output: torch.Tensor, number: int, layout: str) -> torch.Tensor:
    """The fixed gradient that the backward pass is given for the output with this number."""
    # Not all alike, or the gradient through a softmax or a norm would vanish.
    places = (torch.arange(output.numel()) + number) * 40503 % 65521 % 7
    values = torch.tensor([1, -0.5, 2, 0.75, -1.5, 0.25, -1])[places].view(output.shape).to(output)
    if layout == "expanded" and output.numel():
        # As the gradient of a sum is.
        return values.flatten()[0].clone().expand(output.shape)
    if layout == "permuted":
        backwards = list(reversed(range(output.ndim)))
        return values.permute(backwards).contiguous().permute(backwards)
    return torch.stack([values, -values], -1)[..., 0] if layout == "gapped" else values


def gradients_of(
    outputs: list[torch.Tensor],
    inputs: list[torch.Tensor],
    keep: bool = False,
    twice: bool = False,
    layout: str = "contiguous",
) -> list[torch.Tensor]:
    """Each input's gradient, for fixed output gradients in `layout`. Zero where none arrives.

    `keep` leaves the graph for another pass. `twice` gives the gradients of those gradients.
    """
    roots = [output for output in outputs if output.requires_grad]
    if not roots:
        return [torch.zeros_like(x) for x in inputs]
    given = [output_gradient(root, number, layout) for number, root in enumerate(roots)]
    found = torch.autograd.grad(roots, inputs, given, keep or twice, twice, allow_unused=True)
    whole = [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]
    return gradients_of(whole, inputs, layout=layout) if twice else whole
